// Decides how soon one snapshot may follow another, from what the last few have cost.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "absl/time/time.h"

namespace convoy {

// It has no clock. Not thread-safe.
class SnapshotBudget {
 public:
  // The measured cost gets half of the budget of 2%. The rest is for what a rank cannot measure,
  // such as the caches that a copy flushes, and its waits for other ranks' saving threads.
  static constexpr int kPeriodOverCost = 100;
  // Any restart takes longer than this, so more snapshots would gain little.
  static constexpr absl::Duration kShortestPeriod = absl::Milliseconds(250);

  // Records the time that a snapshot has taken from training.
  void Charge(absl::Duration cost) {
    // The first snapshot touches new pages and opens connections, which later ones do not.
    costs_.push_back(costs_.empty() ? cost / 4 : cost);
    if (costs_.size() > 3) costs_.pop_front();
  }

  // The time from the start of one snapshot to that of the next. It follows the median cost, so
  // that one stall of the host does not leave the job without snapshots for long.
  absl::Duration period() const {
    if (costs_.empty()) return kShortestPeriod;
    std::vector<absl::Duration> sorted(costs_.begin(), costs_.end());
    std::ranges::sort(sorted);
    return std::max(kShortestPeriod, kPeriodOverCost * sorted[(sorted.size() - 1) / 2]);
  }

 private:
  std::deque<absl::Duration> costs_;
};

}  // namespace convoy
