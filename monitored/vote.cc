#include "monitored/vote.h"

#include <limits>

#include "core/macros.h"

namespace convoy {

// Counted at once, so that a stop costs no step. The first step counts the same ballots again.
absl::Status Vote::Open() {
  Cast();
  CONVOY_RETURN_IF_ERROR(Collect());
  if (!is_alone()) Count();
  times_.session_start = times_.last_step_end;
  return absl::OkStatus();
}

absl::Status Vote::Collect() {
  if (is_alone()) {
    times_.now = clock_.Now();
    return absl::OkStatus();
  }
  CONVOY_RETURN_IF_ERROR(counting_.Wait());
  times_.now = times_.last_step_end = absl::FromUnixNanos(ballot_[kTimeField]);
  return absl::OkStatus();
}

void Vote::Count() {
  agreed_ = is_alone() ? wishes_ : ballot_;
  if (is_alone()) wishes_[kSave] = 0;
}

void Vote::Cast() {
  if (is_alone()) {
    times_.now = times_.last_step_end = clock_.Now();
    return;
  }
  ballot_ = wishes_;
  ballot_[kTimeField] = communicator_->rank() == 0 ? absl::ToUnixNanos(clock_.Now())
                                                   : std::numeric_limits<int64_t>::min();
  wishes_[kSave] = 0;
  counting_ = communicator_->AllReduce(ballot_, {.op = ReduceOp::kMax, .label = "the hooks' vote"});
}

}  // namespace convoy
