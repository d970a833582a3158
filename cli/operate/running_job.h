// Finds out from a run directory whether a job is running in it, and what the run has saved.
// Nothing here changes a file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "control/internal/run_status.h"

namespace convoy {

// Returns NotFound unless `run_dir` has a status or a folder of checkpoints.
absl::Status CheckIsRun(const std::filesystem::path& run_dir);

// Returns the id of the job that runs in `run_dir`, if any.
//
// Some shared file systems show a lock only on the host that took it. So if the status says that a
// job is running on another host, and its lock seems free, this waits up to two seconds to see
// whether the status is still being written.
std::optional<std::string> FindRunningJob(const std::filesystem::path& run_dir);

// Works like ReadRunStatus, but finds the job as FindRunningJob does.
absl::StatusOr<RunStatus> CurrentStatus(const std::filesystem::path& run_dir);

std::optional<int64_t> NewestCheckpoint(const std::filesystem::path& run_dir);

// Returns the path of the checkpoint of `step`, or an error that lists the steps that the run has.
absl::StatusOr<std::filesystem::path> FindCheckpoint(const std::filesystem::path& run_dir,
                                                     int64_t step);

}  // namespace convoy
