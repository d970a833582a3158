#include "convoy/monitored/trigger.h"

#include <algorithm>

#include "monitored/hook_board.h"

namespace convoy {

absl::Status Trigger::Check() const {
  if (every_.steps >= 0 && every_.time >= absl::ZeroDuration()) return absl::OkStatus();
  return absl::InvalidArgumentError("Its period is negative. Use 0 for never.");
}

bool Trigger::Due(const BeforeRunContext& run) const {
  // Call is_step last, since it has to plan the run, which is slower.
  return DueAt(run.global_step() + 1, run) && run.is_step();
}

bool Trigger::Due(const AfterRunContext& run) const {
  return run.step() != nullptr && DueAt(run.global_step(), run);
}

bool Trigger::Due(const HookContext& after_step) const {
  return DueAt(after_step.global_step(), after_step);
}

bool Trigger::DueAt(int64_t step, const HookContext& context) const {
  if (every_.steps > 0 && step % every_.steps == 0) return true;
  if (every_.time <= absl::ZeroDuration()) return false;
  const int64_t period = std::max<int64_t>(1, absl::ToInt64Nanoseconds(every_.time));
  const Vote::Interval& last = context.board().vote.last_interval();
  return last.begin / period != last.end / period;
}

}  // namespace convoy
