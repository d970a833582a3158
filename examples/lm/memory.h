// Refuses a model that cannot fit in memory, so that the process is not killed minutes later.
#pragma once

#include "absl/status/status.h"
#include "convoy/session_manager/job.h"
#include "examples/lm/flags.h"

namespace lm {

// Compares the host's memory with the least that its ranks need, which leaves out the activations.
// Call it once the job has its device.
absl::Status CheckMemory(const convoy::Job& job, const Flags& flags);

}  // namespace lm
