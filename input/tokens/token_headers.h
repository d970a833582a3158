// Recognizes the kinds of token file, by their headers or by Megatron's index.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/internal/descriptor.h"
#include "input/tokens/token_file.h"

namespace convoy {

// A file that is open for small reads at any offset.
struct ProbedFile {
  static absl::StatusOr<ProbedFile> Open(const std::string& path);

  int64_t size() const { return facts.st_size; }
  // Returns `count` bytes, or fewer if the file ends first.
  absl::StatusOr<std::string> Read(int64_t offset, int64_t count) const;

  std::string path;
  Descriptor descriptor;
  struct stat facts = {};
};

// Returns the layout that the file's header or index states, having checked the file's size against
// it. Returns std::nullopt for a raw file, and an error for what is plainly no token file.
absl::StatusOr<std::optional<TokenLayout>> ReadTokenHeader(const ProbedFile& file);

// Returns the .bin file that Megatron's prefix or .idx file stands for, or else `path` itself.
std::string TokenPathOf(const std::string& path);

}  // namespace convoy
