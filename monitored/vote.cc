#include "monitored/vote.h"

#include "collectives/internal/collective_services.h"
#include "core/internal/macros.h"

namespace convoy {

// The first ballots are counted at once, so that a stop that was requested at start-up takes effect
// before any step. The first step counts the same ballots again.
absl::Status Vote::Open() {
  Cast();
  last_interval_ = is_alone() ? Interval{times_[1], times_[2]} : Interval{times_[0], times_[1]};
  if (is_alone()) return absl::OkStatus();
  CONVOY_RETURN_IF_ERROR(counting_.Wait());
  Count();
  return absl::OkStatus();
}

absl::Status Vote::Collect() {
  times_ = {times_[1], times_[2], times_[2] + absl::ToInt64Nanoseconds(clock_.Now() - step_start_)};
  if (!is_alone()) CONVOY_RETURN_IF_ERROR(counting_.Wait());
  last_interval_ = {last_interval_.end, is_alone() ? times_.back() : ballot_[kTimeField]};
  return absl::OkStatus();
}

void Vote::Count() {
  agreed_ = is_alone() ? wishes_ : ballot_;
  if (is_alone()) wishes_[kSave] = 0;
}

void Vote::Cast() {
  step_start_ = clock_.Now();
  if (is_alone()) return;
  ballot_ = wishes_;
  ballot_[kTimeField] = communicator_->rank() == 0 ? times_.back() : 0;
  wishes_[kSave] = 0;
  counting_ = communicator_->services().BitwiseOr(std::as_writable_bytes(std::span(ballot_)),
                                                  "the hooks' vote");
}

}  // namespace convoy
