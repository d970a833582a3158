// Finds and opens convoy's own checkpoints. Nothing here changes a file or takes a lock.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "convoy/checkpoint/tensor_source.h"
#include "core/internal/file_system.h"

namespace convoy {

// The TensorSource::Contents::format of a checkpoint.
inline constexpr const char* kCheckpointFormat = "convoy checkpoint";

// Returns whether `directory` holds any file that is named like a checkpoint's, even a damaged one.
bool IsCheckpoint(FileSystem& files, const std::filesystem::path& directory);

// Returns the paths of a run directory's committed checkpoints by step, including damaged ones.
// Returns NotFound if `run_dir` has no checkpoints/ folder.
absl::StatusOr<std::map<int64_t, std::filesystem::path>> ListCheckpoints(
    FileSystem& files, const std::filesystem::path& run_dir);

// Opens a checkpoint as a TensorSource, after reading its manifest and checking the sizes of its
// files. A sharded tensor appears whole, and a per-rank one as "rank-R/NAME". Returns DataLoss if
// the checkpoint is damaged, and FailedPrecondition if it has a newer format version.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenCheckpoint(
    std::shared_ptr<FileSystem> files, const std::filesystem::path& directory);

}  // namespace convoy
