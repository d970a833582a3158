// Train and MonitoredTrainingSession, which most programs use: a session that restores, saves,
// stops, writes metrics and guards against NaNs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convoy/hooks/stock_hooks.h"
#include "convoy/monitored/recoverable_session.h"

namespace convoy {

// Keeps the checkpoints with the best values of a metric. Each step whose value is among the best
// so far is saved.
struct KeepBest {
  // The name of the metric to watch, such as "eval/loss"; see EarlyStopping::metric.
  std::string metric;
  // Whether the best value is the highest, as for accuracy, or the lowest, as for a loss.
  bool higher_is_better = false;
  // How many of the best checkpoints to keep.
  int count = 1;
  // How often the metric is read, if it is the loss or an op logs it.
  Every every = {.steps = 100};
  // Watches no metric, and takes the values that a hook of yours passes to
  // HookContext::SaveTogether. `metric` is then only a label, and may be empty.
  bool from_hook = false;
};

// Which checkpoints a training keeps besides the best ones, and how many failed saves it tolerates.
struct CheckpointOptions {
  // How many of the checkpoints with the highest steps to keep, by default 5. 0 keeps all.
  int keep_last = SaverOptions().keep_last;
  // Also keeps the first checkpoint at or after each multiple of this period. Its time is not
  // training time, but wall-clock time since the run first started.
  Every keep_every;
  // How many saves in a row may fail because of the storage, such as a full disk, with only a
  // warning. A failure of the final save is always an error.
  int tolerated_failures = 0;
  // A place in S3 that gets a copy of each checkpoint. See SaverOptions::mirror.
  std::string mirror;
};

// Options of Train and MonitoredTrainingSession. Designated initializers must name the fields in
// the order in which they are declared.
struct TrainingOptions {
  // The directory for checkpoints, TensorBoard events and metrics.jsonl. If it holds a run, that
  // run is resumed. Defaults to Job::run_dir(). If both are empty, nothing is saved or restored.
  std::filesystem::path run_dir;
  // The global step to stop at. Without it, training goes on until a hook stops it or the input
  // ends.
  std::optional<int64_t> last_step;
  // How often to save a checkpoint. There is also always a save at the end.
  Every save_every = {.time = absl::Minutes(10)};
  // Which checkpoints to keep, by default the last 5, and how many failed saves to tolerate.
  CheckpointOptions checkpoints;
  // Callbacks around each save. With a listener, training waits until each save is durable.
  CheckpointListeners checkpoint_listeners;
  // If set, the steps with the best values of a metric are also saved, and kept.
  std::optional<KeepBest> keep_best;

  // How often the loss, the metrics that ops log, the speed and the state of the GPUs are written
  // to the sinks. What hooks log is written in whichever step they log it.
  Every summary_every = {.steps = 100};
  // Where metrics are written. Defaults to a TensorBoardSink and a JsonLinesSink in the run
  // directory. An empty list writes none.
  std::optional<Sinks> sinks;
  // Sinks that get the metrics besides those, such as an MlflowSink or a PrometheusSink.
  Sinks extra_sinks;
  // The program's own options, as text by name. They go into the RunRecord, and so to MLflow.
  std::map<std::string, std::string> hyperparameters;

  // Hooks that run on the chief alone, under the rules of ChiefOnly. They are called first, before
  // the stock hooks.
  Hooks chief_only_hooks;
  // Hooks that run on every rank. They are called last, after the stock hooks.
  Hooks hooks;
  // The queue runners whose threads the session starts and stops. A pipeline needs no entry here.
  std::vector<std::shared_ptr<QueueRunner>> queue_runners;

  // Whether the chief shows the step, the loss, the speed and the time left. See ProgressHook.
  bool show_progress = true;
  // What to do when the loss or the gradients hold a NaN or an infinity. See NanGuardHook.
  // std::nullopt turns the guard off. The loss is then checked only at each save and at the end.
  std::optional<OnNonFinite> on_non_finite = OnNonFinite::kFail;
  // The NaN guard's limit on skips and rollbacks, and its detection of loss spikes.
  GuardOptions guard;
  // Whether to warn of a rank that keeps the others waiting. See StragglerHook.
  bool name_stragglers = true;

  // How often and how soon to recover from a transient error. With OnNonFinite::kRollBack, the
  // guard's limit is added to the number of recoveries.
  RecoveryOptions recovery;
  // How long a rank waits for the others to start a session before it fails, by default 2 hours.
  absl::Duration max_wait = SessionManagerOptions().max_wait;
  // How long the session's threads get to end after a stop, by default 2 minutes.
  absl::Duration grace_period = SessionOptions().grace_period;
};

// Creates a session with the stock hooks, for a program that writes its own training loop. Every
// rank calls it, with the same options. The chief restores or initializes the state, while the
// other ranks wait.
//
//   auto session = MonitoredTrainingSession(scaffold, {.run_dir = dir, .last_step = 5000}).value();
//   while (!session.ShouldStop()) session.Run(train).IgnoreError();  // Close returns the error.
//   return session.Close();
absl::StatusOr<RecoverableSession> MonitoredTrainingSession(Scaffold& scaffold,
                                                            TrainingOptions options = {});

// Creates a MonitoredTrainingSession, runs `train` until the session stops, and returns the status
// of closing it. Every rank calls it, with the same options. `train` must be a training op, or
// depend on one.
absl::Status Train(Scaffold& scaffold, const AnyOp& train, TrainingOptions options = {});

}  // namespace convoy
