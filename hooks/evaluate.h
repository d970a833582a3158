// The evaluation code that EvaluationHook and FollowRun share.
#pragma once

#include <cstdint>

#include "convoy/hooks/evaluation.h"

namespace convoy {

absl::Status CheckEvaluation(const Evaluation& evaluation);

// Evaluates, prints the metrics on the chief, and returns them under their full names, such as
// "eval/loss". Every rank must call it.
absl::StatusOr<Summaries> EvaluateAndPrint(const Scaffold& scaffold, const Evaluation& evaluation,
                                           int64_t step);

}  // namespace convoy
