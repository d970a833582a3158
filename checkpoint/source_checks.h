// The checks that the implementations of TensorSource share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "convoy/checkpoint/tensor_source.h"

namespace convoy {

// Fails if `start`, the first bytes of the file `path`, are what Git leaves in place of a large
// file.
inline absl::Status CheckIsNoLfsPointer(const std::filesystem::path& path,
                                        absl::string_view start) {
  if (!absl::StartsWith(start, "version ") || !absl::StrContains(start, "git-lfs")) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("Cannot read ", path.string(),
                   ": it is a Git LFS pointer. Fetch the real file with `git lfs pull`."));
}

// Returns OK if `contents` has a tensor `name` of exactly `bytes` bytes.
inline absl::Status CheckReadable(const TensorSource::Contents& contents, const std::string& name,
                                  size_t bytes) {
  const auto found = contents.tensors.find(name);
  if (found == contents.tensors.end()) {
    const bool skipped = std::ranges::find(contents.skipped, name) != contents.skipped.end();
    return absl::NotFoundError(absl::StrCat(contents.path.string(), " has no tensor '", name, "'",
                                            skipped ? " of a type that convoy can read" : ""));
  }
  if (found->second.bytes() == bytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("Cannot read '", name, "' of ", contents.path.string(), " into ", bytes,
                   " bytes: it is ", found->second.ToString(), " and has ", found->second.bytes()));
}

}  // namespace convoy
