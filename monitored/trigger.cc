#include "convoy/monitored/trigger.h"

#include <algorithm>

#include "convoy/monitored/monitored_session.h"
#include "monitored/vote.h"

namespace convoy {

absl::Status Trigger::Check() const {
  if (every_.steps >= 0 && every_.time >= absl::ZeroDuration()) return absl::OkStatus();
  return absl::InvalidArgumentError("Its period is negative. Use 0 for never.");
}

bool Trigger::Due(const BeforeRunContext& run) {
  Trigger after = *this;
  const bool due = after.DueAt(run.global_step() + 1, run);
  if (due && !run.is_step()) return false;  // Asked only now, since it plans the run.
  *this = after;
  return due;
}

bool Trigger::Due(const AfterRunContext& run) {
  return run.step() != nullptr && DueAt(run.global_step(), run);
}

bool Trigger::DueAt(int64_t step, const HookContext& context) {
  const bool by_step = every_.steps > 0 && step % every_.steps == 0;
  if (every_.time <= absl::ZeroDuration()) return by_step;

  // From the end of the last action, so that a slow one still leaves time for training.
  const Vote::Times& times = context.owner_.vote_->times();
  if (acted_) since_ = times.last_step_end;
  since_ = std::max(since_, times.session_start);
  acted_ = by_step || times.now - since_ >= every_.time;
  return acted_;
}

}  // namespace convoy
