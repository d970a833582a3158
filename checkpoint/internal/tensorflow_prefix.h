// From what a user names to the prefix of a TensorFlow checkpoint's files.
#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"

namespace convoy {

// `path` is the prefix itself; one of its .index, .data or .meta files; a `checkpoint` state file;
// or a directory with a state file, with one checkpoint, or with a SavedModel. Nothing if it is
// none of these, and an error if it is one but leads to no checkpoint, or to several.
absl::StatusOr<std::optional<std::filesystem::path>> FindTensorFlowPrefix(
    const std::filesystem::path& path);

}  // namespace convoy
