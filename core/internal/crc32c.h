// The CRC32C checksum, which checkpoints and record files use to detect damage.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace convoy {

// Returns the CRC32C of `bytes`. To checksum data in pieces, pass the result so far as `previous`.
uint32_t Crc32c(std::span<const std::byte> bytes, uint32_t previous = 0);

}  // namespace convoy
