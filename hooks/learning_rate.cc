#include "convoy/hooks/learning_rate.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "absl/strings/str_cat.h"
#include "session_manager/internal/metric_source.h"

namespace convoy {
namespace {

// This is a step listener and not a hook, because runs that bypass the hooks make steps too.
class RateSetter final : public StepListener {
 public:
  RateSetter(Schedule schedule, std::function<void(double)> set)
      : schedule_(std::move(schedule)), set_(std::move(set)) {}

  void StepBegins(Step& step) override {
    const double rate = schedule_(step.number());
    if (!std::isfinite(rate) || rate < 0) {
      ThrowIfFailed(absl::InvalidArgumentError(absl::StrCat(
          "The schedule gives the learning rate ", rate, ". It must be finite, and 0 or more.")));
    }
    set_(rate);
    const MetricSource source(step, "LearningRateHook", this);
    step.Log("learning_rate", rate, /*weight=*/1);
  }

 private:
  const Schedule schedule_;
  const std::function<void(double)> set_;
};

class LearningRate final : public Hook {
 public:
  LearningRate(Schedule schedule, std::function<void(double)> set)
      : schedule_(std::move(schedule)), set_(std::move(set)) {}

  absl::Status Begin(Scaffold& scaffold) override {
    if (!schedule_ || !set_) return absl::InvalidArgumentError("It needs both of its functions.");
    const auto* stock = schedule_.target<WarmupAndDecay>();
    if (stock != nullptr && stock->decay != WarmupAndDecay::Decay::kNone &&
        stock->last_step <= stock->warmup_steps) {
      return absl::InvalidArgumentError("A decay needs a last_step that is past the warm-up.");
    }
    scaffold.AddStepListener(std::make_shared<RateSetter>(schedule_, set_));
    return absl::OkStatus();
  }

 private:
  const Schedule schedule_;
  const std::function<void(double)> set_;
};

}  // namespace

double WarmupAndDecay::operator()(int64_t step) const {
  if (step < warmup_steps) {
    return peak * static_cast<double>(step) / static_cast<double>(warmup_steps);
  }
  if (decay == Decay::kNone) return peak;
  if (step >= last_step) return floor;
  const double done =
      static_cast<double>(step - warmup_steps) / static_cast<double>(last_step - warmup_steps);
  const double fallen =
      decay == Decay::kLinear ? done : (1 - std::cos(std::numbers::pi * done)) / 2;
  return std::lerp(peak, floor, fallen);
}

std::shared_ptr<Hook> LearningRateHook(Schedule schedule, std::function<void(double)> set) {
  return std::make_shared<LearningRate>(std::move(schedule), std::move(set));
}

}  // namespace convoy
