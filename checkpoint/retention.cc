#include "checkpoint/internal/retention.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>
#include <utility>

namespace convoy {
namespace {

using Summaries = std::span<const CheckpointSummary>;

// This needs no record of earlier decisions: the first checkpoint of a period is always kept, and
// so remains the first.
template <typename PeriodOf>
void KeepFirstOfEachPeriod(Summaries checkpoints, PeriodOf period_of, std::set<int64_t>& kept) {
  std::set<int64_t> periods;
  for (const CheckpointSummary& checkpoint : checkpoints) {
    const int64_t period = period_of(checkpoint);
    if (period > 0 && periods.insert(period).second) kept.insert(checkpoint.step);
  }
}

void KeepBest(Summaries checkpoints, const RetentionPolicy& policy, std::set<int64_t>& kept) {
  // Pairs of score and step. If two scores are equal, the earlier step ranks higher.
  std::vector<std::pair<double, int64_t>> ranked;
  for (const auto& [step, since_run_start, metric, metric_name] : checkpoints) {
    if (!metric || std::isnan(*metric) || metric_name != policy.metric_name) continue;
    ranked.emplace_back(policy.higher_is_better ? -*metric : *metric, step);
  }
  std::ranges::sort(ranked);
  for (const auto& [score, step] : ranked | std::views::take(policy.keep_best)) kept.insert(step);
  if (policy.keep_best == 0 || !ranked.empty()) return;
  // No checkpoint has a value for this metric yet, so its name may be a typo. Keep the checkpoints
  // that have another metric, so that a typo does not delete the best one so far.
  for (const CheckpointSummary& checkpoint : checkpoints) {
    if (checkpoint.metric && checkpoint.metric_name != policy.metric_name) {
      kept.insert(checkpoint.step);
    }
  }
}

}  // namespace

std::vector<int64_t> ExpiredSteps(Summaries checkpoints, int64_t just_saved,
                                  const RetentionPolicy& policy) {
  if (policy.keep_last == 0) return {};
  std::set<int64_t> kept = {just_saved};
  for (const CheckpointSummary& checkpoint : std::views::reverse(checkpoints)) {
    if (std::cmp_less(kept.size(), policy.keep_last)) kept.insert(checkpoint.step);
  }
  if (policy.keep_every_steps > 0) {
    const auto period_of = [&](const CheckpointSummary& checkpoint) {
      return checkpoint.step / policy.keep_every_steps;
    };
    KeepFirstOfEachPeriod(checkpoints, period_of, kept);
  }
  if (policy.keep_every > absl::ZeroDuration()) {
    const auto period_of = [&](const CheckpointSummary& checkpoint) {
      return (checkpoint.since_run_start - absl::Nanoseconds(1)) / policy.keep_every;
    };
    KeepFirstOfEachPeriod(checkpoints, period_of, kept);
  }
  KeepBest(checkpoints, policy, kept);

  std::vector<int64_t> expired;
  for (const CheckpointSummary& checkpoint : checkpoints) {
    if (!kept.contains(checkpoint.step)) expired.push_back(checkpoint.step);
  }
  return expired;
}

}  // namespace convoy
