// How often something periodic happens, such as a save or an evaluation.
#pragma once

#include <cstdint>

#include "absl/time/time.h"

namespace convoy {

// A period in steps, in time, or in both. The default, `{}`, is never due.
//
// Unless stated otherwise, the time is training time, which leaves out what hooks do after a step.
// It is saved in each checkpoint, like the global step, so a resume shifts neither kind of period.
struct Every {
  // Due when the global step is a multiple of this. Zero turns it off.
  int64_t steps = 0;
  // Due when the time passes a multiple of this. Zero turns it off.
  absl::Duration time = absl::ZeroDuration();
};

}  // namespace convoy
