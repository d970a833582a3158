// Evaluating a model: once, during training, or from a process of its own.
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

// Log the batch's means in it.
class EvaluationBatch : public MetricLog {
 public:
  explicit EvaluationBatch(std::span<const int64_t> indices) : indices_(indices) {}

  // Never empty.
  std::span<const int64_t> indices() const { return indices_; }

 private:
  std::span<const int64_t> indices_;
};

struct Evaluation {
  int64_t size = 0;     // Of the data set.
  int64_t batch = 100;  // On one rank; the last may be smaller. At most 2^24.
  // Ranks get different numbers of batches, so it cannot use collectives. It throws its errors.
  std::function<void(EvaluationBatch&)> function;
  std::string name = "eval";  // Hooks and sinks see the metric "loss" as "eval/loss".
};

// Every rank calls it, between steps, and gets the means over all samples, each counted once. The
// scaffold's listeners, such as a DataParallel, put their models in evaluation mode, and afterwards
// put back all that training depends on. Any error, even an end of input, fails the job.
absl::StatusOr<Metrics> Evaluate(const Scaffold& scaffold, const Evaluation& evaluation);

// Evaluates when due, logs the metrics for the other hooks, and prints them. `at_end` also does so
// for the last step, except after a RequestStop or a preemption, which must not wait. State that a
// guard has found bad is never evaluated. Give it to every rank.
std::shared_ptr<Hook> EvaluationHook(Evaluation evaluation, Every every, bool at_end = true);

struct FollowOptions {
  std::filesystem::path run_dir;  // Only read, and only by the chief.
  Sinks sinks;
  // Returns after a checkpoint of this step or a later one.
  std::optional<int64_t> last_step;
  // Or when none has come for so long; with a `last_step`, that is an error.
  absl::Duration max_wait = absl::Hours(2);
  absl::Duration poll_interval = absl::Seconds(1);
};

// For a job beside the training, whose every rank calls it. Restores each checkpoint of the run in
// turn, evaluates it, prints the metrics and writes them to the sinks. One that is damaged, or is
// deleted before it has been read, is passed over. `scaffold` needs only the states that it uses.
// Started again, it goes on after the last step that its sinks hold. When a guard rolls the
// training back, the results of the checkpoints that no longer count are replaced.
absl::Status FollowRun(Scaffold& scaffold, const Evaluation& evaluation,
                       const FollowOptions& options);

}  // namespace convoy
