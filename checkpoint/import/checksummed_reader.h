// A sequential file reader that computes a checksum of the bytes that it reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/internal/file_system.h"

namespace convoy {

// Reads a range of a file from front to back, in bounded memory, and keeps the CRC32C of what it
// has read. Going past the range's end is OutOfRange. Borrows the file. Not thread-safe.
class ChecksummedReader {
 public:
  ChecksummedReader(const ReadableFile& file, uint64_t offset, uint64_t size)
      : file_(file), offset_(offset), unfetched_(size) {}

  uint64_t remaining() const { return unfetched_ + buffered_.size(); }
  uint32_t crc32c() const { return crc32c_; }

  absl::Status Read(std::span<std::byte> out);
  // Adds the next `size` bytes to the checksum, and discards them.
  absl::Status Scan(uint64_t size);

  // Reads a varint. Unlike Read and Scan, it does not add the bytes to the checksum.
  absl::StatusOr<uint64_t> ReadVarint();
  void AddToChecksum(std::span<const std::byte> bytes);

 private:
  // Consumes and returns between 1 and `limit` bytes, which stay valid until the next call.
  absl::StatusOr<std::span<const std::byte>> Next(uint64_t limit);

  const ReadableFile& file_;
  uint64_t offset_;
  uint64_t unfetched_;
  uint32_t crc32c_ = 0;
  std::vector<std::byte> buffer_;
  std::span<const std::byte> buffered_;
};

}  // namespace convoy
