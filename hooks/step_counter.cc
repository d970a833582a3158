#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "convoy/hooks/stock_hooks.h"
#include "hooks/trigger.h"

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

  absl::Status AfterStep(HookContext& context) override {
    const Job& job = context.job();
    const int64_t step = context.global_step();
    if (counted_from_) {
      if (!trigger_.Due(step, job.clock())) return absl::OkStatus();
      const double seconds = absl::ToDoubleSeconds(job.clock().Now() - trigger_.since());
      Report(job, step, static_cast<double>(step - *counted_from_) / seconds);
    }
    counted_from_ = step;
    trigger_.Restart(job.clock());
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
};

}  // namespace

std::shared_ptr<Hook> StepCounterHook(Every every, StepRateSink sink) {
  return std::make_shared<StepCounter>(every, std::move(sink));
}

}  // namespace convoy
