#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "convoy/hooks/stock_hooks.h"

namespace convoy {
namespace {

class StepCounter final : public Hook {
 public:
  StepCounter(Every every, StepRateSink sink) : trigger_(every), sink_(std::move(sink)) {}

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
      Report(run.job(), step, rate);
    }
    counted_from_ = step;
    since_ = now;
    return absl::OkStatus();
  }

 private:
  void Report(const Job& job, int64_t step, double rate) const {
    if (sink_) {
      sink_(step, rate);
    } else if (job.is_chief()) {
      job.log().Info(absl::StrFormat("step %d: %.4g steps/s", step, rate));
    }
  }

  Trigger trigger_;
  const StepRateSink sink_;
  std::optional<int64_t> counted_from_;
  absl::Time since_;
};

}  // namespace

std::shared_ptr<Hook> StepCounterHook(Every every, StepRateSink sink) {
  return std::make_shared<StepCounter>(every, std::move(sink));
}

}  // namespace convoy
