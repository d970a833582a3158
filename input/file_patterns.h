#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace convoy {

struct ListedFile {
  std::string path;
  uint64_t size = 0;
};

// The regular files that paths or globs name, each once: in the order of the patterns, and for each
// in the order of their bytes, whatever the locale. A pattern that names none is an error.
absl::StatusOr<std::vector<ListedFile>> ListFiles(const std::vector<std::string>& patterns);

}  // namespace convoy
