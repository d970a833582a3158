#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/input/fingerprint.h"

namespace lm {

// Any bytes, from one file or from many as if they were joined. The first 256 MiB of files are
// copied into memory. The others are read as they are needed, so the text may be larger than
// memory. Copies share the bytes.
class Text {
 public:
  // `bytes` must outlive it. `name` is for messages.
  Text(std::string name, std::string_view bytes);

  // A file, or the files in and below a folder in the order of their paths. Hidden files and
  // folders, links to folders, and the folder `except` are left out.
  static absl::StatusOr<Text> Open(const std::filesystem::path& path,
                                   const std::filesystem::path& except = {});

  const std::string& name() const { return name_; }
  int64_t size() const { return pieces_.empty() ? 0 : pieces_.back().end; }

  // The range must lie inside the text. It throws if a file that it reads has changed since Open.
  void Read(int64_t offset, std::span<uint8_t> out) const;

  // Of all bytes up to 64 MiB, and of that many in evenly spread blocks of a longer text.
  convoy::Fingerprint fingerprint() const;

 private:
  struct Piece {
    int64_t size = 0;
    int64_t end = 0;  // In the whole text.
    // Either its bytes,
    std::string_view bytes;
    std::shared_ptr<const void> owner;
    // or the file that has them, and when that was last written, in nanoseconds.
    std::filesystem::path path;
    int64_t written = 0;
  };

  static absl::Status ReadFile(const Piece& piece, int64_t offset, std::span<std::byte> out);
  void Append(Piece piece);
  absl::Status AppendFile(const std::filesystem::path& path);

  std::string name_;
  std::vector<Piece> pieces_;  // None is empty.
  int64_t copied_bytes_ = 0;
};

}  // namespace lm
