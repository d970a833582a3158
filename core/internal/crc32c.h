#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace convoy {

// The CRC32C of `bytes`; with `previous`, that of the earlier bytes followed by these.
uint32_t Crc32c(std::span<const std::byte> bytes, uint32_t previous = 0);

}  // namespace convoy
