#pragma once

#include <zlib.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy {

// Unpacks gzip or zlib data. Streams that follow each other count as one, and zeros after the
// last are ignored.
class Unpacker {
 public:
  // Fills some of the span, and says how much; 0 at the end.
  using ReadSome = std::function<absl::StatusOr<size_t>(std::span<char>)>;

  static bool Recognizes(absl::string_view head);

  // The packed data is `head`, and then what `read` gives.
  Unpacker(absl::string_view head, ReadSome read);
  // Goes on from where `other` is. `read` gives the packed data from other.packed_bytes_used() on.
  Unpacker(const Unpacker& other, ReadSome read);
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  ~Unpacker();

  // As ReadSome. Damage ends the data, after all that came before it.
  absl::StatusOr<size_t> Read(std::span<char> out);

  int64_t packed_bytes_used() const { return packed_bytes_read_ - stream_.avail_in; }

  // Once the data has ended: whether it broke off, or what else was wrong with it.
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
