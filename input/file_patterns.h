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

// NotFound if one of `files` is named like train-00003-of-00008, and another of that set is not on
// disk. Those that are there need not all be among `files`.
absl::Status CheckShardsExist(const std::vector<ListedFile>& files);

}  // namespace convoy
