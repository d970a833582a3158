// When a periodic hook acts.
#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "convoy/core/every.h"
#include "convoy/monitored/hook.h"

namespace convoy {

// Follows an Every, and gives the same answers on all ranks. Time is the chief's. It is known when
// a step's ops are done, so it is a step late in BeforeRun; among several ranks it travels with the
// vote, which takes one more.
class Trigger {
 public:
  explicit Trigger(Every every) : every_(every) {}

  // For a hook's Begin: fails if a period is negative.
  absl::Status Check() const;
  bool is_periodic() const { return every_.steps > 0 || every_.time > absl::ZeroDuration(); }

  // For the step that is about to be made, or that was just made. A run that is no step never is.
  bool Due(const BeforeRunContext& run) const;
  bool Due(const AfterRunContext& run) const;
  bool Due(const HookContext& after_step) const;

 private:
  bool DueAt(int64_t step, const HookContext& context) const;

  Every every_;
};

}  // namespace convoy
