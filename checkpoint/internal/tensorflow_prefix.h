// Resolves a path that a user gave to the prefix that a TensorFlow checkpoint's files share.
#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"

namespace convoy {

// `path` may be the prefix itself; one of its .index, .data or .meta files; a `checkpoint` state
// file; or a directory that holds a state file, a single checkpoint or a SavedModel. Returns
// nullopt if it is none of these. Returns an error if it is one of them but leads to no checkpoint,
// or to several.
absl::StatusOr<std::optional<std::filesystem::path>> FindTensorFlowPrefix(
    const std::filesystem::path& path);

}  // namespace convoy
