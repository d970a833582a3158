#include "convoy/session_manager/step.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "core/internal/activity.h"
#include "job/internal/job_services.h"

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

const std::optional<Step::BadGradient>& Step::bad_gradient() const {
  for (const auto& await_finding : record_.late_findings) Note(await_finding());
  record_.late_findings.clear();
  return bad_gradient_;
}

void Step::Note(const detail::GradientFinding& finding) const {
  overflowed_ |= finding.overflowed;
  if (finding.is_bad && !bad_gradient_) bad_gradient_ = {finding.name, finding.is_own};
}

std::shared_ptr<const void> Step::ReadingInput() const {
  return std::make_shared<ActivityScope>(job_->services().activity(), Activity::kInputWait,
                                         "the step's batch");
}

void Step::WaitForInput(const std::function<bool()>& is_ready) const {
  if (is_ready()) return;
  const auto reading = ReadingInput();
  const std::shared_ptr<Cancellation> failure = job_->services().failure();
  while (true) {
    // This flag is set only after a thread's failure has been reported. Reading it first keeps a
    // failure from being mistaken for the end of the input.
    const bool is_last_look = job_->services().threads_stopped();
    if (failure->WaitFor(absl::Milliseconds(1))) ThrowIfFailed(failure->reason());
    if (is_ready()) return;
    if (is_last_look) ThrowIfFailed(EndOfInput());
  }
}

}  // namespace convoy
