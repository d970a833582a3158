#include "monitored/vote.h"

#include "core/macros.h"

namespace convoy {

void Vote::Cast() {
  if (is_alone()) return;
  ballot_ = wishes_;
  wishes_[kSave] = 0;
  counting_ = communicator_->AllReduce(ballot_, {.op = ReduceOp::kMax, .label = "the hooks' vote"});
}

absl::Status Vote::Count() {
  if (is_alone()) {
    agreed_ = wishes_;
    wishes_[kSave] = 0;
    return absl::OkStatus();
  }
  CONVOY_RETURN_IF_ERROR(counting_.Wait());
  agreed_ = ballot_;
  return absl::OkStatus();
}

}  // namespace convoy
