#include "convoy/session_manager/step.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "core/activity.h"
#include "session_manager/internals.h"
#include "session_manager/job_runtime.h"

namespace convoy {

void Step::set_samples(double samples) {
  if (!std::isfinite(samples) || samples < 0) {
    ThrowIfFailed(absl::InvalidArgumentError(
        absl::StrCat("Step::set_samples got ", samples, ". Give a count of 0 or more.")));
  }
  if (weighings_.all++ > 0) WeighValuesSoFar(samples_);
  if (samples == 0) ++weighings_.empty;
  samples_ = samples;
}

std::shared_ptr<const void> Step::ReadingInput() const {
  return std::make_shared<ActivityScope>(RuntimeOf(*job_).activity(), Activity::kInputWait,
                                         "the step's batch");
}

void Step::WaitForInput(const std::function<bool()>& is_ready) const {
  if (is_ready()) return;
  const auto reading = ReadingInput();
  const std::shared_ptr<Cancellation> failure = RuntimeOf(*job_).failure();
  while (true) {
    const bool is_last_look = RuntimeOf(*job_).threads_stopped();  // Set after any failure.
    if (failure->WaitFor(absl::Milliseconds(1))) ThrowIfFailed(failure->reason());
    if (is_ready()) return;
    if (is_last_look) ThrowIfFailed(EndOfInput());
  }
}

void SkipBatches(Step& step, int64_t count) { step.batches_to_skip_ += count; }

void CheckGradients(Step& step) { step.checks_gradients_ = true; }

}  // namespace convoy
