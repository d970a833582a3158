// Evaluates a model on held-out data: once, periodically during training, or in a separate job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "convoy/hooks/sinks.h"
#include "convoy/monitored/trigger.h"

namespace convoy {

// One batch of an evaluation. Evaluation::function scores its samples, and logs each metric's mean
// over them with Log.
class EvaluationBatch : public MetricLog {
 public:
  explicit EvaluationBatch(std::span<const int64_t> indices) : indices_(indices) {}

  // The indices of the batch's samples in the data set. There is at least one.
  std::span<const int64_t> indices() const { return indices_; }

 private:
  std::span<const int64_t> indices_;
};

// A data set to evaluate on, and the function that scores one batch of it.
struct Evaluation {
  // The number of samples in the data set.
  int64_t size = 0;
  // The batch size on one rank, at most 2^24. The last batch may be smaller.
  int64_t batch = 100;
  // Scores one batch, and reports errors by throwing. It cannot use collectives, because ranks get
  // different numbers of batches.
  std::function<void(EvaluationBatch&)> function;
  // The prefix of the metrics' names: hooks and sinks see the metric "loss" as "eval/loss".
  std::string name = "eval";
};

// Runs the evaluation, and returns each metric's mean over all samples, each counted once. Every
// rank calls it, between steps. The scaffold's step listeners, such as a DataParallel, switch their
// models to evaluation mode, and afterwards restore everything that training depends on. Any error
// fails the job, even EndOfInput.
absl::StatusOr<Metrics> Evaluate(const Scaffold& scaffold, const Evaluation& evaluation);

// Returns a hook that evaluates after each step that is due, prints the metrics, and logs them for
// the other hooks. With `at_end` it also evaluates the last step, except after a RequestStop or a
// preemption, which must not be delayed. It never evaluates state that a guard has found bad. Give
// it to every rank.
std::shared_ptr<Hook> EvaluationHook(Evaluation evaluation, Every every, bool at_end = true);

// Options of FollowRun.
struct FollowOptions {
  // The run directory of the training to follow. Only the chief reads it, and nothing is changed.
  std::filesystem::path run_dir;
  // Where the evaluations' metrics are written.
  Sinks sinks;
  // If set, FollowRun returns once it has evaluated a checkpoint of this step or a later one.
  std::optional<int64_t> last_step;
  // How long to wait for a new checkpoint before returning. With a `last_step`, running out of this
  // time is an error.
  absl::Duration max_wait = absl::Hours(2);
  // How often the chief looks for a new checkpoint.
  absl::Duration poll_interval = absl::Seconds(1);
};

// Evaluates another job's checkpoints as they appear. Every rank of the evaluating job calls it. It
// restores each checkpoint in turn, evaluates it, prints the metrics and writes them to the sinks.
// `scaffold` needs only the states that the evaluation uses.
//
// A checkpoint that is damaged, or is deleted before it has been read, is skipped. After a restart
// it continues after the last step that its sinks hold. When a guard rolls the training back, the
// results of the discarded checkpoints are replaced.
absl::Status FollowRun(Scaffold& scaffold, const Evaluation& evaluation,
                       const FollowOptions& options);

}  // namespace convoy
