#include "absl/strings/str_format.h"
#include "convoy/hooks/stock_hooks.h"
#include "hooks/metric_watcher.h"

namespace convoy {
namespace {

class EarlyStopper final : public MetricWatcher {
 public:
  explicit EarlyStopper(const EarlyStopping& options)
      : MetricWatcher(options.metric, options.higher_is_better, options.every), options_(options) {}

  absl::Status Begin(Scaffold& scaffold) override {
    if (options_.patience < 1 || !(options_.min_gain >= 0)) {
      return absl::InvalidArgumentError(
          "It needs a patience of 1 or more, and a min_gain of 0 or more.");
    }
    return AddState(scaffold, "optional/early_stopping/",
                    {{"best", best_}, {"best_step", best_step_}, {"without_gain", without_gain_}});
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    StopIfOutOfPatience(context);
    return absl::OkStatus();
  }

 private:
  void See(HookContext& context, double value) override {
    if (IsBetter(value, best_, options_.min_gain)) {
      best_ = value;
      best_step_ = context.global_step();
      without_gain_ = 0;
    } else {
      ++without_gain_;
    }
    StopIfOutOfPatience(context);
  }

  bool has_seen() const override { return best_step_ > 0 || without_gain_ > 0; }

  void StopIfOutOfPatience(HookContext& context) const {
    if (without_gain_ < options_.patience) return;
    context.StopTogether();
    if (!context.job().is_chief()) return;
    context.job().log().Info(
        absl::StrFormat("Stopping early: %s has not improved on %g, of step %d, in %d tries.",
                        options_.metric, best_, best_step_, without_gain_));
  }

  const EarlyStopping options_;
  double best_ = worst();
  int64_t best_step_ = 0;
  int64_t without_gain_ = 0;
};

}  // namespace

std::shared_ptr<Hook> EarlyStoppingHook(const EarlyStopping& options) {
  return std::make_shared<EarlyStopper>(options);
}

}  // namespace convoy
