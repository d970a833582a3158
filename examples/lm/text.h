#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lm {

// Any bytes, from one file or from many as if they were joined. Files are memory-mapped, so they
// may be larger than memory, and must not shrink meanwhile. Copies share the bytes.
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

  // The range must lie inside the text.
  void Read(int64_t offset, std::span<uint8_t> out) const;

 private:
  struct Piece {
    std::shared_ptr<const void> owner;
    std::string_view bytes;
    int64_t end = 0;  // In the whole text.
  };

  void Append(std::string_view bytes, std::shared_ptr<const void> owner);
  absl::Status AppendFile(const std::filesystem::path& path);

  std::string name_;
  std::vector<Piece> pieces_;  // None is empty.
};

}  // namespace lm
