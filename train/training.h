// Puts the parts of convoy-train together, and runs its training loop.
#pragma once

#include "absl/status/status.h"
#include "convoy/session_manager/job.h"
#include "train/flags.h"

namespace convoy::train {

// Trains or resumes the run that `flags` describe, and has the chief print the result. Every rank
// calls it. It may also throw its errors.
absl::Status RunTraining(Job& job, const Flags& flags);

}  // namespace convoy::train
