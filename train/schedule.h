// The learning-rate schedule of convoy-train, which is saved in its checkpoints.
#pragma once

#include <cstdint>

#include "convoy/hooks/learning_rate.h"
#include "convoy/session_manager/scaffold.h"
#include "train/flags.h"

namespace convoy::train {

// Returns the learning rate of each step, which is valid once a session has begun. Every rank calls
// it, with the same arguments.
//
// A resumed run keeps the saved schedule, except for what `flags` set. So the rate does not jump if
// `last_step` has changed. Nor does it if a run at a constant rate is given a decay, which then
// begins at the step that is resumed.
Schedule AddSchedule(Scaffold& scaffold, const ScheduleFlags& flags, int64_t last_step);

}  // namespace convoy::train
