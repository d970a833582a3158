#include <optional>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"

namespace convoy {
namespace {

class StopAtStep final : public Hook {
 public:
  StopAtStep(int64_t steps, bool from_start) : steps_(steps) {
    if (!from_start) last_step_ = steps;
  }

  absl::Status Begin(Scaffold& /*scaffold*/) override {
    if (steps_ >= 0) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("Cannot stop at ", steps_, ". Give 0 or more."));
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    if (!last_step_) last_step_ = context.global_step() + steps_;
    return AfterStep(context);
  }

  absl::Status AfterStep(HookContext& context) override {
    if (context.global_step() >= last_step_) context.StopTogether();
    return absl::OkStatus();
  }

 private:
  const int64_t steps_;
  std::optional<int64_t> last_step_;
};

}  // namespace

std::shared_ptr<Hook> StopAtStepHook(int64_t last_step) {
  return std::make_shared<StopAtStep>(last_step, /*from_start=*/false);
}

std::shared_ptr<Hook> StopAfterStepsHook(int64_t steps) {
  return std::make_shared<StopAtStep>(steps, /*from_start=*/true);
}

}  // namespace convoy
