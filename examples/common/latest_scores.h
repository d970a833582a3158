// A hook that keeps the latest evaluation's loss and accuracy for the final report.
#pragma once

#include <cmath>

#include "convoy/hooks/evaluation.h"

namespace example {

struct LatestScores final : convoy::Hook {
  absl::Status AfterLog(convoy::AfterLogContext& log) override {
    loss = log.Scalar("eval/loss").value_or(loss);
    accuracy = log.Scalar("eval/accuracy").value_or(accuracy);
    return absl::OkStatus();
  }

  double loss = NAN;
  double accuracy = NAN;
};

}  // namespace example
