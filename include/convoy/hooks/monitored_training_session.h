// The session that most programs want: restoring, saving, stopping, metrics and guards.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convoy/hooks/stock_hooks.h"
#include "convoy/monitored/recoverable_session.h"

namespace convoy {

// Keeps the checkpoints of the `count` best values of a scalar, which is watched as for
// EarlyStopping. Each step whose value is among the best so far is saved. With an empty `metric`,
// nothing is watched, and the values are those that a hook of yours gives to SaveTogether.
struct KeepBest {
  std::string metric;
  bool higher_is_better = false;
  int count = 1;
  Every every = {.steps = 100};
};

// Which checkpoints are kept besides the best. SaverOptions explains the fields.
struct CheckpointOptions {
  int keep_last = SaverOptions().keep_last;
  Every keep_every;
  int tolerated_failures = 0;
};

struct TrainingOptions {
  // Where checkpoints, TensorBoard's events and metrics.jsonl go. A run that is there is resumed.
  // If it is empty, Job::run_dir() is used; without either, nothing is saved or restored.
  std::filesystem::path run_dir;
  // The global step to stop at. Without one, a hook or the end of the input stops the run.
  std::optional<int64_t> last_step;
  // There is always a save at the end.
  Every save_every = {.time = absl::Minutes(10)};
  CheckpointOptions checkpoints;
  CheckpointListeners checkpoint_listeners;
  std::optional<KeepBest> keep_best;

  // When the steps' metrics and rate are written. What hooks log is written in any step.
  Every summary_every = {.steps = 100};
  // By default a TensorBoardSink and a JsonLinesSink in the run directory.
  std::optional<Sinks> sinks;

  // Hooks are called in this order: chief-only, stock, the others. See ChiefOnly.
  Hooks chief_only_hooks;
  Hooks hooks;
  std::vector<std::shared_ptr<QueueRunner>> queue_runners;

  bool show_progress = true;
  // std::nullopt turns the guard off, so that no ordinary step waits for a GPU. The loss is then
  // checked only at each save and at the end.
  std::optional<OnNonFinite> on_non_finite = OnNonFinite::kFail;
  GuardOptions guard;
  bool name_stragglers = true;

  RecoveryOptions recovery;  // Rollbacks come on top of its limit.
  absl::Duration max_wait = SessionManagerOptions().max_wait;
  absl::Duration grace_period = SessionOptions().grace_period;
};

// Every rank calls it, with the same options. The chief prepares or restores, and the others wait.
//
//   auto session = MonitoredTrainingSession(scaffold, {.run_dir = dir, .last_step = 5000}).value();
//   while (!session.ShouldStop()) session.Run(train).IgnoreError();  // Close returns the error.
//   return session.Close();
absl::StatusOr<RecoverableSession> MonitoredTrainingSession(Scaffold& scaffold,
                                                            TrainingOptions options = {});

// Those three lines in one call, for a program with nothing to do between its steps. `train` is a
// training op, or needs one.
absl::Status Train(Scaffold& scaffold, const AnyOp& train, TrainingOptions options = {});

}  // namespace convoy
