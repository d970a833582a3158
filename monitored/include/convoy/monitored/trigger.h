// When a periodic hook acts.
#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "convoy/monitored/hook.h"

namespace convoy {

// At each multiple of `steps`, so that a resume changes nothing, and whenever `time` has passed
// since the hook last acted or the session began. Zero turns either off.
struct Every {
  int64_t steps = 0;
  absl::Duration time = absl::ZeroDuration();
};

// Follows an Every, and gives the same answers on all ranks. Time is the chief's, and travels with
// the vote, so that among several ranks it is a step late. Ask at every step, from one method.
class Trigger {
 public:
  explicit Trigger(Every every) : every_(every) {}

  // For a hook's Begin: fails if a period is negative.
  absl::Status Check() const;
  bool is_periodic() const { return every_.steps > 0 || every_.time > absl::ZeroDuration(); }

  // For the step that is about to be made, or that was just made. A run that is no step never is.
  bool Due(const BeforeRunContext& run);
  bool Due(const AfterRunContext& run);
  bool Due(const HookContext& after_step) { return DueAt(after_step.global_step(), after_step); }

  // Counts the time from the end of this step, as if the hook had been due in it.
  void Restart() { acted_ = true; }

 private:
  bool DueAt(int64_t step, const HookContext& context);

  Every every_;
  absl::Time since_ = absl::InfinitePast();
  bool acted_ = false;  // In the last step, whose end `since_` has yet to be set to.
};

}  // namespace convoy
