// The learning-rate schedule of convoy-lm, which is saved in its checkpoints.
#pragma once

#include <cstdint>

#include "convoy/hooks/learning_rate.h"
#include "convoy/session_manager/scaffold.h"
#include "examples/lm/flags.h"

namespace lm {

// Returns the learning rate of each step: a warm-up, and then a cosine decay to a tenth of the
// peak. A resumed run keeps the saved schedule, except for the parts that its flags set explicitly.
// So a larger --steps continues the schedule without a jump. `flags` must outlive the scaffold.
convoy::Schedule AddSchedule(convoy::Scaffold& scaffold, const Flags& flags, int64_t last_step);

}  // namespace lm
