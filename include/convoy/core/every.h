#pragma once

#include <cstdint>

#include "absl/time/time.h"

namespace convoy {

// A period: each multiple of `steps`, and whenever the time passes a multiple of `time`. Zero turns
// either off. Unless said otherwise that is training time, which leaves out what hooks do after a
// step, and is saved with each checkpoint. So a resume changes neither.
struct Every {
  int64_t steps = 0;
  absl::Duration time = absl::ZeroDuration();
};

}  // namespace convoy
