#include <utility>

#include "absl/strings/str_format.h"
#include "convoy/hooks/stock_hooks.h"
#include "hooks/saved_numbers.h"
#include "hooks/watched_metric.h"

namespace convoy {
namespace {

class EarlyStopper final : public Hook, public std::enable_shared_from_this<EarlyStopper> {
 public:
  explicit EarlyStopper(const EarlyStopping& options)
      : options_(options), metric_(options.metric, options.higher_is_better) {}

  absl::Status Begin(Scaffold& scaffold) override {
    if (options_.metric.empty() || options_.patience < 1 || !(options_.min_gain >= 0)) {
      return absl::InvalidArgumentError(
          "It needs a metric, a patience of 1 or more, and a min_gain of 0 or more.");
    }
    const SavedNumbers::Fields fields = {
        {"best", best_}, {"best_step", best_step_}, {"without_gain", without_gain_}};
    scaffold.AddState("early_stopping/" + options_.metric,
                      std::make_shared<SavedNumbers>(shared_from_this(), fields));
    return absl::OkStatus();
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    StopIfOutOfPatience(context);
    return absl::OkStatus();
  }

  absl::Status AfterLog(AfterLogContext& log) override {
    CONVOY_ASSIGN_OR_RETURN(const std::optional<double> value, metric_.Read(log));
    if (!value) return absl::OkStatus();
    if (metric_.IsBetter(*value, best_, options_.min_gain)) {
      best_ = *value;
      best_step_ = log.global_step();
      without_gain_ = 0;
    } else {
      ++without_gain_;
    }
    StopIfOutOfPatience(log);
    return absl::OkStatus();
  }

  absl::Status End(HookContext& context) override {
    metric_.WarnIfNeverSeen(context);
    return absl::OkStatus();
  }

 private:
  void StopIfOutOfPatience(HookContext& context) const {
    if (without_gain_ < options_.patience) return;
    context.StopTogether();
    if (!context.job().is_chief()) return;
    context.job().log().Info(
        absl::StrFormat("Stopping early: %s has not improved on %g, of step %d, in %d tries.",
                        options_.metric, best_, best_step_, without_gain_));
  }

  const EarlyStopping options_;
  WatchedMetric metric_;
  double best_ = metric_.worst();
  int64_t best_step_ = 0;
  int64_t without_gain_ = 0;
};

}  // namespace

std::shared_ptr<Hook> EarlyStoppingHook(const EarlyStopping& options) {
  return std::make_shared<EarlyStopper>(options);
}

}  // namespace convoy
