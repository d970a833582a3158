#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"
#include "core/errors.h"
#include "core/macros.h"

namespace convoy {
namespace {

const char* Describe(double loss) { return std::isnan(loss) ? "NaN" : "infinite"; }

// Every rank calls it.
absl::StatusOr<std::string> FindCause(Communicator& communicator, double own_loss) {
  std::vector<double> losses(communicator.size());
  CONVOY_RETURN_IF_ERROR(communicator.AllGather(own_loss, losses).Wait());
  const auto is_bad = [](double loss) { return !std::isfinite(loss); };
  const auto first = std::ranges::find_if(losses, is_bad);
  if (first == losses.end()) return "the gradients are not finite, although every loss is";
  const auto others = std::ranges::count_if(losses, is_bad) - 1;
  return absl::StrCat("the loss is ", Describe(*first), " on rank ", first - losses.begin(),
                      others > 0 ? absl::StrCat(" and ", others, " more") : "");
}

class NanGuard final : public Hook {
 public:
  explicit NanGuard(OnNonFinite action) : action_(action) {}

  absl::Status AfterRun(AfterRunContext& run) override {
    const Step* step = run.step();
    if (step == nullptr) return absl::OkStatus();
    // The mean over no samples is NaN, and counts for nothing.
    const double loss = step->samples() > 0 ? step->loss().value_or(0) : 0;
    const bool all_ranks_know = !step->gradients_finite();
    if (!all_ranks_know && std::isfinite(loss)) return absl::OkStatus();

    run.BlockSaves();
    std::string cause = absl::StrCat("the loss is ", Describe(loss), " on rank ", run.job().rank());
    if (all_ranks_know) {
      CONVOY_ASSIGN_OR_RETURN(cause, FindCause(run.job().communicator(), loss));
    }
    const std::string message =
        absl::StrCat("Training diverged in step ", step->number(), ": ", cause,
                     ". Lower the learning rate, clip the gradients, or check the input.");
    if (action_ == OnNonFinite::kFail) return MarkLocated(absl::InternalError(message));

    if (!all_ranks_know || run.job().is_chief()) run.job().log().Warning(message);
    if (all_ranks_know) {
      run.StopTogether();
    } else {
      run.RequestStop();
    }
    return absl::OkStatus();
  }

 private:
  const OnNonFinite action_;
};

}  // namespace

std::shared_ptr<Hook> NanGuardHook(OnNonFinite action) {
  return std::make_shared<NanGuard>(action);
}

}  // namespace convoy
