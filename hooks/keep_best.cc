#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"
#include "hooks/metric_watcher.h"
#include "session_manager/internals.h"

namespace convoy {
namespace {

constexpr int kMostKept = 10'000;
constexpr const char* kStatePrefix = "optional/keep_best/";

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
    for (const auto& [name, state] : StatesOf(scaffold)) {
      if (!name.starts_with(kStatePrefix)) continue;
      return absl::InvalidArgumentError("A checkpoint has one metric. Use only one such hook.");
    }
    best_.assign(count_, worst());
    return AddState(scaffold, kStatePrefix, {{"best", best_}});
  }

 private:
  void See(HookContext& context, double value) override {
    if (!IsBetter(value, best_.back())) return;
    best_.back() = value;
    std::ranges::sort(best_, [this](double a, double b) { return IsBetter(a, b); });
    context.SaveTogether(value);
  }

  const int count_;
  std::vector<double> best_;  // Best first.
};

}  // namespace

std::shared_ptr<Hook> KeepBestHook(const KeepBest& options) {
  return std::make_shared<BestKeeper>(options);
}

}  // namespace convoy
