#include "checkpoint/import/checksummed_reader.h"

#include <algorithm>

#include "core/internal/crc32c.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

// The buffer is small enough to stay in the CPU cache while it is checksummed and copied.
constexpr uint64_t kBufferBytes = uint64_t{256} << 10;

}  // namespace

absl::Status ChecksummedReader::Read(std::span<std::byte> out) {
  while (!out.empty()) {
    CONVOY_ASSIGN_OR_RETURN(const auto bytes, Next(out.size()));
    AddToChecksum(bytes);
    std::ranges::copy(bytes, out.begin());
    out = out.subspan(bytes.size());
  }
  return absl::OkStatus();
}

absl::Status ChecksummedReader::Scan(uint64_t size) {
  while (size > 0) {
    CONVOY_ASSIGN_OR_RETURN(const auto bytes, Next(size));
    AddToChecksum(bytes);
    size -= bytes.size();
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ChecksummedReader::ReadVarint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    CONVOY_ASSIGN_OR_RETURN(const auto bytes, Next(1));
    const auto byte = std::to_integer<uint64_t>(bytes.front());
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  return absl::OutOfRangeError("A varint is longer than 64 bits");
}

void ChecksummedReader::AddToChecksum(std::span<const std::byte> bytes) {
  crc32c_ = Crc32c(bytes, crc32c_);
}

absl::StatusOr<std::span<const std::byte>> ChecksummedReader::Next(uint64_t limit) {
  if (limit > remaining()) return absl::OutOfRangeError("A read goes past the end of its range");
  if (buffered_.empty()) {
    buffer_.resize(std::min(unfetched_, kBufferBytes));
    CONVOY_RETURN_IF_ERROR(file_.ReadAt(offset_, buffer_));
    offset_ += buffer_.size();
    unfetched_ -= buffer_.size();
    buffered_ = buffer_;
  }
  const auto bytes = buffered_.first(std::min<uint64_t>(limit, buffered_.size()));
  buffered_ = buffered_.subspan(bytes.size());
  return bytes;
}

}  // namespace convoy
