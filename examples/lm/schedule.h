#pragma once

#include <cstdint>

#include "convoy/hooks/learning_rate.h"
#include "convoy/session_manager/scaffold.h"
#include "examples/lm/flags.h"

namespace lm {

// The learning rate of each step: a warm-up, and then a cosine decay to a tenth of the peak. The
// schedule is saved with the run, and a resumed run changes only what its flags name. So a larger
// --steps continues the schedule without a jump. `flags` must outlive the scaffold.
convoy::Schedule AddSchedule(convoy::Scaffold& scaffold, const Flags& flags, int64_t last_step);

}  // namespace lm
