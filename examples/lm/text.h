// The training text of convoy-lm, read from a file, a folder or memory.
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

// A sequence of arbitrary bytes, from one file or from many as if they were concatenated. Up to 256
// MiB of files are copied into memory. The others are read on demand, so the text may be larger
// than memory. Copies of a Text share the bytes.
class Text {
 public:
  // `bytes` must outlive the Text. `name` appears in error messages.
  Text(std::string name, std::string_view bytes);

  // Opens a file, or all files in and below a folder in the order of their paths. Hidden files and
  // folders, links to folders, and the folder `except` are left out.
  static absl::StatusOr<Text> Open(const std::filesystem::path& path,
                                   const std::filesystem::path& except = {});

  const std::string& name() const { return name_; }
  int64_t size() const { return pieces_.empty() ? 0 : pieces_.back().end; }

  // Fills `out` with the bytes at `offset`. The range must lie inside the text. Throws if a file
  // that it reads has changed since Open.
  void Read(int64_t offset, std::span<uint8_t> out) const;

  // Hashes the whole text if it has at most 64 MiB, and otherwise 64 MiB in evenly spread blocks.
  convoy::Fingerprint fingerprint() const;

 private:
  struct Piece {
    int64_t size = 0;
    int64_t end = 0;  // The offset in the whole text at which this piece ends.
    // A piece in memory has its bytes here.
    std::string_view bytes;
    std::shared_ptr<const void> owner;
    // Any other piece has the path of its file, and the file's modification time in nanoseconds.
    std::filesystem::path path;
    int64_t written = 0;
  };

  static absl::Status ReadFile(const Piece& piece, int64_t offset, std::span<std::byte> out);
  void Append(Piece piece);
  absl::Status AppendFile(const std::filesystem::path& path);

  std::string name_;
  std::vector<Piece> pieces_;  // No piece is empty.
  int64_t copied_bytes_ = 0;
};

}  // namespace lm
