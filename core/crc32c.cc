#include "core/internal/crc32c.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace convoy {

uint32_t Crc32c(std::span<const std::byte> bytes, uint32_t previous) {
  constexpr size_t kLongestCall = size_t{1} << 30;  // ISA-L takes the length as an int.
  uint32_t state = ~previous;
  while (!bytes.empty()) {
    const size_t size = std::min(bytes.size(), kLongestCall);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state = crc32_iscsi(data, static_cast<int>(size), state);
    bytes = bytes.subspan(size);
  }
  return ~state;
}

}  // namespace convoy
