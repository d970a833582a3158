// Streaming decompression for shards that are compressed with zstd.
#pragma once

#include <zstd.h>

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy {

// Decompresses zstd data, and verifies the checksums that it has. Several frames are read as one.
// It is used like an Unpacker, which does the same for gzip.
class ZstdUnpacker {
 public:
  // Fills part of the span and returns the number of bytes, which is 0 at the end of the data.
  using ReadSome = std::function<absl::StatusOr<size_t>(std::span<char>)>;

  static bool Recognizes(absl::string_view head);

  // `name` is that of the file, for errors.
  ZstdUnpacker(std::string name, ReadSome read);

  // Fills part of `out` and returns the number of bytes, which is 0 at the end. Damage ends the
  // data.
  absl::StatusOr<size_t> Read(std::span<char> out);

  // Once the data has ended, these say whether it was truncated, and how it was corrupt, if it was.
  bool is_truncated() const { return is_truncated_; }
  const std::string& corruption() const { return corruption_; }

 private:
  std::string name_;
  ReadSome read_;
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_;
  std::string packed_;
  ZSTD_inBuffer input_{};
  bool between_frames_ = false;
  bool is_truncated_ = false;
  std::string corruption_;
};

}  // namespace convoy
