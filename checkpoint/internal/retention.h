// Decides which of a run's checkpoints to keep and which to delete. It does no I/O.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace convoy {

// SaverOptions, in convoy/state/saver_options.h, describes these fields.
struct RetentionPolicy {
  int keep_last = 0;
  int64_t keep_every_steps = 0;
  absl::Duration keep_every = absl::ZeroDuration();
  int keep_best = 0;
  bool higher_is_better = false;
  std::string metric_name;
};

struct CheckpointSummary {
  int64_t step = 0;
  absl::Duration since_run_start;
  std::optional<double> metric;
  std::string metric_name;
};

// Returns the steps of the checkpoints that no rule of `policy` keeps. `checkpoints` must be sorted
// by step. The checkpoint of step `just_saved` counts as the newest, whatever the other steps are.
std::vector<int64_t> ExpiredSteps(std::span<const CheckpointSummary> checkpoints,
                                  int64_t just_saved, const RetentionPolicy& policy);

}  // namespace convoy
