#include "input/tfrecord/unpacker.h"

#include <algorithm>
#include <climits>
#include <new>
#include <utility>

#include "core/internal/macros.h"

namespace convoy {

bool Unpacker::Recognizes(absl::string_view head) {
  if (head.size() < 2) return false;
  const unsigned first = static_cast<unsigned char>(head[0]);
  const unsigned both = (first << 8) | static_cast<unsigned char>(head[1]);
  return both == 0x1f8b || ((first & 0x8f) == Z_DEFLATED && both % 31 == 0);
}

Unpacker::Unpacker(absl::string_view head, ReadSome read)
    : read_(std::move(read)), packed_(head), packed_bytes_read_(std::ssize(head)) {
  constexpr int kEitherHeader = 32;
  stream_.next_in = reinterpret_cast<Bytef*>(packed_.data());
  stream_.avail_in = static_cast<uInt>(head.size());
  if (inflateInit2(&stream_, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
}

Unpacker::Unpacker(const Unpacker& other, ReadSome read)
    : read_(std::move(read)),
      packed_bytes_read_(other.packed_bytes_used()),
      between_streams_(other.between_streams_),
      in_padding_(other.in_padding_),
      is_truncated_(other.is_truncated_),
      corruption_(other.corruption_) {
  // inflateCopy does not modify its source, although it takes a non-const pointer.
  if (inflateCopy(&stream_, const_cast<z_stream*>(&other.stream_)) != Z_OK) throw std::bad_alloc();
  stream_.avail_in = 0;
}

Unpacker::~Unpacker() { inflateEnd(&stream_); }

absl::StatusOr<size_t> Unpacker::Read(std::span<char> out) {
  const auto room = static_cast<uInt>(std::min<size_t>(out.size(), UINT_MAX));
  stream_.next_out = reinterpret_cast<Bytef*>(out.data());
  stream_.avail_out = room;
  while (stream_.avail_out == room && !is_truncated_ && corruption_.empty()) {
    if (stream_.avail_in == 0) {
      constexpr size_t kPackedBufferBytes = 64 << 10;
      packed_.resize(kPackedBufferBytes);
      CONVOY_ASSIGN_OR_RETURN(const size_t count, read_(packed_));
      packed_bytes_read_ += static_cast<int64_t>(count);
      if (count == 0 && between_streams_) break;
      stream_.next_in = reinterpret_cast<Bytef*>(packed_.data());
      stream_.avail_in = static_cast<uInt>(count);
    }
    if (between_streams_ && (in_padding_ || *stream_.next_in == 0)) {
      SkipPadding();
      continue;
    }
    const int result = inflate(&stream_, Z_NO_FLUSH);
    between_streams_ = result == Z_STREAM_END;
    if (result == Z_STREAM_END) {
      inflateReset(&stream_);
    } else if (result == Z_BUF_ERROR) {
      is_truncated_ = true;
    } else if (result == Z_MEM_ERROR) {
      throw std::bad_alloc();
    } else if (result != Z_OK) {
      corruption_ = stream_.msg != nullptr ? stream_.msg : zError(result);
    }
  }
  return room - stream_.avail_out;
}

// Tapes and some archivers pad the last block with zeros. Zeros that are followed by more data are
// a hole in the file, and count as corruption.
void Unpacker::SkipPadding() {
  in_padding_ = true;
  const std::span rest(stream_.next_in, std::exchange(stream_.avail_in, 0));
  if (std::ranges::count(rest, 0) < std::ssize(rest)) corruption_ = "zeros in place of a header";
}

}  // namespace convoy
