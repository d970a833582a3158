// Ties a run directory's mirror to the job: which mirror it has, and how the job waits for it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/session_manager/job.h"
#include "mirror/internal/mirror.h"

namespace convoy {

// Opens the mirror of a run directory that the chief has just locked. If `url` is empty, the job's
// own run directory has the mirror of its JobSettings. Returns null if there is none.
absl::StatusOr<std::unique_ptr<Mirror>> OpenMirror(const Job& job, const std::string& url,
                                                   RunDirectory& directory,
                                                   const RetentionPolicy& retention);

// Has the chief replace the checkpoint of `step`, whose fault is `damage`, with the mirror's copy.
// Returns false if the mirror has no good one. It fails if the mirror cannot be read, since a
// resume from an earlier step would withdraw that copy.
absl::StatusOr<bool> MendFromMirror(const Job& job, const Mirror& mirror, RunDirectory& directory,
                                    int64_t step, const std::string& damage);

// Waits on the chief's training thread until the mirror has the run's checkpoints, or in a
// preemption the newest. A job that has failed does not wait, since its next attempt uploads them.
absl::Status WaitForMirror(const Job& job, Mirror& mirror);

}  // namespace convoy
