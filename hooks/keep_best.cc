#include "hooks/keep_best.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "hooks/metric_watcher.h"

namespace convoy {
namespace {

constexpr int kMostKept = 10'000;

class BestKeeper final : public MetricWatcher {
 public:
  explicit BestKeeper(const KeepBest& options)
      : MetricWatcher(options.metric, options.higher_is_better, options.every),
        count_(options.count) {}

  absl::Status Begin(Scaffold& scaffold) override {
    if (count_ < 1 || count_ > kMostKept) {
      return absl::InvalidArgumentError(
          absl::StrCat("It needs a count from 1 to ", kMostKept, "."));
    }
    best_.assign(count_, worst());
    return AddState(scaffold, "optional/keep_best/", {{"best", best_}});
  }

 private:
  void See(HookContext& context, double value) override {
    if (!IsBetter(value, best_.back())) return;
    best_.back() = value;
    std::ranges::sort(best_, [this](double a, double b) { return IsBetter(a, b); });
    context.SaveTogether(value);
  }

  bool has_seen() const override { return best_.front() != worst(); }

  const int count_;
  std::vector<double> best_;  // Sorted with the best value first.
};

}  // namespace

std::shared_ptr<Hook> KeepBestHook(const KeepBest& options) {
  return std::make_shared<BestKeeper>(options);
}

}  // namespace convoy
