// Streaming decompression for record files.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy {

// Decompresses gzip or zlib data. Concatenated streams are read as one, and zeros after the last
// stream are ignored.
class Unpacker {
 public:
  // Fills part of the span and returns the number of bytes, which is 0 at the end of the data.
  using ReadSome = std::function<absl::StatusOr<size_t>(std::span<char>)>;

  static bool Recognizes(absl::string_view head);

  // The compressed data is `head`, followed by whatever `read` returns.
  Unpacker(absl::string_view head, ReadSome read);
  // Continues from the position of `other`. `read` must return the compressed data from the offset
  // other.packed_bytes_used() on.
  Unpacker(const Unpacker& other, ReadSome read);
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  ~Unpacker();

  // Fills part of `out` and returns the number of bytes, which is 0 at the end. Damage ends the
  // data, but everything before the damage is returned first.
  absl::StatusOr<size_t> Read(std::span<char> out);

  int64_t packed_bytes_used() const { return packed_bytes_read_ - stream_.avail_in; }

  // Once the data has ended, these say whether it was truncated, and how it was corrupt, if it was.
  bool is_truncated() const { return is_truncated_; }
  const std::string& corruption() const { return corruption_; }

 private:
  void SkipPadding();

  ReadSome read_;
  std::string packed_;
  int64_t packed_bytes_read_ = 0;
  z_stream stream_{};
  bool between_streams_ = false;
  bool in_padding_ = false;
  bool is_truncated_ = false;
  std::string corruption_;
};

}  // namespace convoy
