#include "core/internal/finite.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/internal/vector_code.h"

namespace convoy {
namespace {

// A float is finite unless every bit of its exponent is set.
template <typename Bits>
bool NoExponentIsFull(std::span<const std::byte> bytes, Bits exponent) {
  Bits largest = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(Bits); ++i) {
    Bits bits;
    std::memcpy(&bits, bytes.data() + (i * sizeof(Bits)), sizeof(Bits));
    largest = std::max(largest, static_cast<Bits>(bits & exponent));
  }
  return largest != exponent;
}

CONVOY_VECTOR_CODE bool Scan(DType dtype, std::span<const std::byte> bytes) {
  switch (dtype) {
    case DType::kF16:
      return NoExponentIsFull<uint16_t>(bytes, 0x7c00);
    case DType::kBF16:
      return NoExponentIsFull<uint16_t>(bytes, 0x7f80);
    case DType::kF32:
    case DType::kC64:
      return NoExponentIsFull<uint32_t>(bytes, 0x7f80'0000);
    case DType::kF64:
      return NoExponentIsFull<uint64_t>(bytes, 0x7ff0'0000'0000'0000);
    default:
      return true;
  }
}

}  // namespace

bool AllFinite(DType dtype, std::span<const std::byte> bytes) { return Scan(dtype, bytes); }

}  // namespace convoy
