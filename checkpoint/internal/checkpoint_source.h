// Finding and reading convoy's own checkpoints. Nothing here changes a file or takes a lock.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "convoy/checkpoint/tensor_source.h"
#include "core/internal/file_system.h"

namespace convoy {

// Whether `directory` holds a checkpoint's files, good or not.
bool IsCheckpoint(FileSystem& files, const std::filesystem::path& directory);

// The committed checkpoints of a run directory, good or not, by step. NotFound if `run_dir` has no
// folder checkpoints/.
absl::StatusOr<std::map<int64_t, std::filesystem::path>> ListCheckpoints(
    FileSystem& files, const std::filesystem::path& run_dir);

// Reads the manifest and checks the files' sizes. A sharded tensor appears whole, and a per-rank
// one as "rank-R/NAME". DataLoss means damage, and FailedPrecondition a newer format version.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenCheckpoint(
    std::shared_ptr<FileSystem> files, const std::filesystem::path& directory);

}  // namespace convoy
