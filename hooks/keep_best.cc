#include <algorithm>
#include <vector>

#include "convoy/hooks/stock_hooks.h"
#include "hooks/saved_numbers.h"
#include "hooks/watched_metric.h"

namespace convoy {
namespace {

constexpr int kMostKept = 10'000;

class BestKeeper final : public Hook, public std::enable_shared_from_this<BestKeeper> {
 public:
  explicit BestKeeper(const KeepBest& options)
      : count_(options.count), metric_(options.metric, options.higher_is_better) {}

  absl::Status Begin(Scaffold& scaffold) override {
    if (metric_.name().empty() || count_ < 1 || count_ > kMostKept) {
      return absl::InvalidArgumentError(
          absl::StrCat("It needs a metric, and a count from 1 to ", kMostKept, "."));
    }
    best_.assign(count_, metric_.worst());
    scaffold.AddState("keep_best", std::make_shared<SavedNumbers>(
                                       shared_from_this(), SavedNumbers::Fields{{"best", best_}}));
    return absl::OkStatus();
  }

  absl::Status AfterLog(AfterLogContext& log) override {
    CONVOY_ASSIGN_OR_RETURN(const std::optional<double> value, metric_.Read(log));
    if (!value || !metric_.IsBetter(*value, best_.back())) return absl::OkStatus();
    best_.back() = *value;
    std::ranges::sort(best_, [this](double a, double b) { return metric_.IsBetter(a, b); });
    log.SaveTogether(value);
    return absl::OkStatus();
  }

  absl::Status End(HookContext& context) override {
    metric_.WarnIfNeverSeen(context);
    return absl::OkStatus();
  }

 private:
  const int count_;
  WatchedMetric metric_;
  std::vector<double> best_;  // Best first.
};

}  // namespace

std::shared_ptr<Hook> KeepBestHook(const KeepBest& options) {
  return std::make_shared<BestKeeper>(options);
}

}  // namespace convoy
