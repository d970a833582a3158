#include <optional>

#include "absl/strings/str_format.h"
#include "convoy/hooks/stock_hooks.h"

namespace convoy {
namespace {

class StepCounter final : public Hook {
 public:
  StepCounter(Every every, bool print) : trigger_(every), print_(print) {}

  absl::Status Begin(Scaffold& /*scaffold*/) override { return trigger_.Check(); }

  absl::Status AfterCreateSession(HookContext& /*context*/) override {
    counted_from_.reset();
    return absl::OkStatus();
  }

  absl::Status AfterRun(AfterRunContext& run) override {
    if (run.step() == nullptr || (counted_from_ && !trigger_.Due(run))) return absl::OkStatus();
    const int64_t step = run.global_step();
    const absl::Time now = run.job().clock().Now();
    if (counted_from_) {
      const double rate =
          static_cast<double>(step - *counted_from_) / absl::ToDoubleSeconds(now - since_);
      run.Log("steps_per_second", rate);
      if (print_ && run.job().is_chief()) {
        run.job().log().Info(absl::StrFormat("step %d: %.4g steps/s", step, rate));
      }
    }
    counted_from_ = step;
    since_ = now;
    return absl::OkStatus();
  }

 private:
  Trigger trigger_;
  const bool print_;
  std::optional<int64_t> counted_from_;
  absl::Time since_;
};

}  // namespace

std::shared_ptr<Hook> StepCounterHook(Every every, bool print) {
  return std::make_shared<StepCounter>(every, print);
}

}  // namespace convoy
