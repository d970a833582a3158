// Decides in which steps a periodic hook acts.
#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "convoy/core/every.h"
#include "convoy/monitored/hook.h"

namespace convoy {

// Tells a hook whether a step is due under an Every. It gives the same answers on all ranks, so a
// hook may use collectives in those steps.
//
// A period in time follows the chief's training time, which is known only once a step's ops have
// run. So it falls due one step later in Hook::BeforeRun. With several ranks the time is shared
// along with their vote, which adds another step.
class Trigger {
 public:
  explicit Trigger(Every every) : every_(every) {}

  // Fails if a period is negative. Call it in Hook::Begin.
  absl::Status Check() const;
  // Whether any period is set. If not, no step is ever due.
  bool is_periodic() const { return every_.steps > 0 || every_.time > absl::ZeroDuration(); }

  // Whether the step that is about to run is due. False if the run is not a step.
  bool Due(const BeforeRunContext& run) const;
  // Whether the step that has just run is due. False if the run was not a step.
  bool Due(const AfterRunContext& run) const;
  // Whether the step that has just run is due, for Hook::AfterStep and Hook::SaveStep.
  bool Due(const HookContext& after_step) const;

 private:
  bool DueAt(int64_t step, const HookContext& context) const;

  Every every_;
};

}  // namespace convoy
