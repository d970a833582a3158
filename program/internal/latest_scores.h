// A hook that keeps the latest evaluation's loss and accuracy for the final report.
#pragma once

#include <cmath>
#include <string>

#include "convoy/hooks/evaluation.h"

namespace convoy::program {

struct LatestScores final : Hook {
  // `evaluation` is the Evaluation::name to watch.
  explicit LatestScores(const std::string& evaluation = "eval")
      : loss_name(evaluation + "/loss"), accuracy_name(evaluation + "/accuracy") {}

  absl::Status AfterLog(AfterLogContext& log) override {
    loss = log.Scalar(loss_name).value_or(loss);
    accuracy = log.Scalar(accuracy_name).value_or(accuracy);
    return absl::OkStatus();
  }

  const std::string loss_name;
  const std::string accuracy_name;
  double loss = NAN;
  double accuracy = NAN;
};

}  // namespace convoy::program
