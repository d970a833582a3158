#include "hooks/evaluate.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "collectives/internal/no_collectives.h"
#include "core/internal/activity.h"
#include "core/internal/exceptions.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"
#include "monitored/internal/metric_sums.h"
#include "session_manager/internal/parts.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {
namespace {

constexpr int64_t kLargestBatch = 1 << 24;

// Evaluates this rank's batches. They are assigned round-robin, so the batches are the same for any
// number of ranks.
absl::Status SumOwnBatches(const Scaffold& scaffold, const Evaluation& evaluation,
                           MetricSums& sums) {
  Job& job = scaffold.job();
  const NoCollectives alone(job.communicator(),
                            "the ranks evaluate different numbers of batches, so a batch cannot "
                            "use collectives. Log the value, and it is reduced at the end.");
  std::vector<int64_t> indices;
  for (int64_t first = job.rank() * evaluation.batch; first < evaluation.size;
       first += job.size() * evaluation.batch) {
    CONVOY_RETURN_IF_ERROR(job.services().failure()->reason());
    const ActivityScope progress(job.services().activity(), Activity::kOp, evaluation.name);
    indices.resize(std::min(evaluation.batch, evaluation.size - first));
    std::iota(indices.begin(), indices.end(), first);
    absl::Status status = CatchExceptions([&] {
      for (const auto& listener : scaffold.contents().listeners) {
        if (scaffold.parts() == 0) break;
        listener->RandomStreamBegins(KeyOfEvaluationBatch(evaluation.name, first));
      }
      EvaluationBatch batch(indices);
      evaluation.function(batch);
      return sums.Add(batch, static_cast<double>(indices.size()));
    });
    if (status.ok()) continue;
    if (IsEndOfInput(status)) {
      status = absl::OutOfRangeError(absl::StrCat("Its input ended, although it should have ",
                                                  evaluation.size, " samples. Fix its size."));
    }
    return job.services().Locate(
        status, absl::StrCat("evaluation '", evaluation.name, "', samples ", first, " to ",
                             indices.back()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Metrics> EvaluateOnThisRank(const Scaffold& scaffold, const Evaluation& evaluation) {
  CONVOY_RETURN_IF_ERROR(CheckEvaluation(evaluation));
  const auto& listeners = scaffold.contents().listeners;
  absl::Status status;
  size_t begun = 0;
  while (status.ok() && begun < listeners.size()) {
    status = CatchExceptions([&] { listeners[begun]->EvaluationBegins(); });
    if (status.ok()) ++begun;
  }
  MetricSums sums;
  if (status.ok()) status = SumOwnBatches(scaffold, evaluation, sums);
  while (begun > 0) status.Update(CatchExceptions([&] { listeners[--begun]->EvaluationEnds(); }));
  CONVOY_RETURN_IF_ERROR(status);
  return sums.Reduce(scaffold.job().communicator());
}

}  // namespace

absl::Status CheckEvaluation(const Evaluation& evaluation) {
  if (!evaluation.function) return absl::InvalidArgumentError("An evaluation needs a function.");
  if (evaluation.size < 1 || evaluation.batch < 1 || evaluation.batch > kLargestBatch) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Cannot evaluate ", evaluation.size, " samples in batches of ", evaluation.batch,
        ". Give a size of 1 or more, and a batch from 1 to ", kLargestBatch, "."));
  }
  return absl::OkStatus();
}

absl::StatusOr<Metrics> Evaluate(const Scaffold& scaffold, const Evaluation& evaluation) {
  absl::StatusOr<Metrics> metrics = EvaluateOnThisRank(scaffold, evaluation);
  if (metrics.ok()) return metrics;
  return scaffold.job().services().AgreeOnFailure(metrics.status());
}

absl::StatusOr<Summaries> EvaluateAndPrint(const Scaffold& scaffold, const Evaluation& evaluation,
                                           int64_t step) {
  CONVOY_ASSIGN_OR_RETURN(const Metrics metrics, Evaluate(scaffold, evaluation));
  const std::string prefix = evaluation.name.empty() ? "" : evaluation.name + "/";
  Summaries summaries;
  for (const auto& [name, value] : metrics) summaries.push_back({prefix + name, value});
  const Job& job = scaffold.job();
  if (job.is_chief()) CONVOY_RETURN_IF_ERROR(TerminalSink(job.log())->Write(step, summaries));
  return summaries;
}

}  // namespace convoy
