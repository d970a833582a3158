// Expands the paths and globs that name input files, and checks that sets of shards are complete.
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

// Lists the regular files that the paths or globs match, each once. They come in the order of the
// patterns, and within a pattern sorted bytewise by path, whatever the locale. A pattern that
// matches no file is an error.
absl::StatusOr<std::vector<ListedFile>> ListFiles(const std::vector<std::string>& patterns);

// Returns NotFound if one of `files` has a name like train-00003-of-00008 and another shard of that
// set is missing on disk. The other shards need not be among `files`.
absl::Status CheckShardsExist(const std::vector<ListedFile>& files);

}  // namespace convoy
