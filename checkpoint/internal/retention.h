// Which checkpoints to keep.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace convoy {

// SaverOptions describes these.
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

// The steps that no rule keeps. `checkpoints` are in order of step. The one of `just_saved` counts
// as the newest, whatever its step.
std::vector<int64_t> ExpiredSteps(std::span<const CheckpointSummary> checkpoints,
                                  int64_t just_saved, const RetentionPolicy& policy);

}  // namespace convoy
