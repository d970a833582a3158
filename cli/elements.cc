#include "cli/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/internal/float16.h"

namespace convoy {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Decodes a floating-point format of at most 8 bits that has subnormals but no infinities.
double SmallFloat(uint64_t bits, int exponent_bits, int mantissa_bits, int bias) {
  const int one = 1 << mantissa_bits;
  const int mantissa = static_cast<int>(bits) & (one - 1);
  const int exponent = static_cast<int>(bits >> mantissa_bits) & ((1 << exponent_bits) - 1);
  const double magnitude = std::ldexp(exponent == 0 ? mantissa : one + mantissa,
                                      std::max(exponent, 1) - bias - mantissa_bits);
  return (bits >> (exponent_bits + mantissa_bits)) != 0 ? -magnitude : magnitude;
}

// Returns the element's value, which is exact except for integers beyond 2^53.
double RealValue(DType dtype, uint64_t bits) {
  switch (dtype) {
    case DType::kI8:
      return static_cast<int8_t>(bits);
    case DType::kI16:
      return static_cast<int16_t>(bits);
    case DType::kI32:
      return static_cast<int32_t>(bits);
    case DType::kF16:
      return ToFloat(Float16{static_cast<uint16_t>(bits)});
    case DType::kBF16:
      return ToFloat(BFloat16{static_cast<uint16_t>(bits)});
    case DType::kF32:
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case DType::kF64:
      return std::bit_cast<double>(bits);
    case DType::kF8E5M2:
      return ToFloat(Float16{static_cast<uint16_t>(bits << 8)});
    case DType::kF8E4M3:
      return (bits & 0x7F) == 0x7F ? kNan : SmallFloat(bits, 4, 3, 7);
    case DType::kF8E5M2Fnuz:
      return bits == 0x80 ? kNan : SmallFloat(bits, 5, 2, 16);
    case DType::kF8E4M3Fnuz:
      return bits == 0x80 ? kNan : SmallFloat(bits, 4, 3, 8);
    case DType::kF8E8M0:
      return bits == 0xFF ? kNan : std::ldexp(1, static_cast<int>(bits) - 127);
    case DType::kF6E2M3:
      return SmallFloat(bits, 2, 3, 1);
    case DType::kF6E3M2:
      return SmallFloat(bits, 3, 2, 3);
    case DType::kF4:
      return SmallFloat(bits, 2, 1, 1);
    default:
      return static_cast<double>(bits);
  }
}

}  // namespace

uint64_t ElementBits(std::span<const std::byte> bytes, size_t width, size_t index) {
  const size_t shift = index * width % 8;
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + (index * width / 8), (shift + width + 7) / 8);
  return (bits >> shift) & (~uint64_t{0} >> (64 - width));
}

double Distance(DType dtype, uint64_t a, uint64_t b) {
  constexpr uint64_t kSignBit = uint64_t{1} << 63;
  switch (dtype) {
    case DType::kU64:  // Subtract as integers, because a double would lose the low bits.
      return static_cast<double>(std::max(a, b) - std::min(a, b));
    case DType::kI64:
      return Distance(DType::kU64, a ^ kSignBit, b ^ kSignBit);
    case DType::kC64:
      return std::hypot(Distance(DType::kF32, a, b), Distance(DType::kF32, a >> 32, b >> 32));
    default:
      return std::abs(RealValue(dtype, a) - RealValue(dtype, b));
  }
}

}  // namespace convoy
