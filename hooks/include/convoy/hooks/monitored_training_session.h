// The session that most programs want: restoring, saving, stopping, progress and the NaN guard.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "convoy/hooks/stock_hooks.h"
#include "convoy/monitored/recoverable_session.h"

namespace convoy {

struct TrainingOptions {
  // Where checkpoints go. A run that is there is resumed. Empty: nothing is saved or restored.
  std::filesystem::path run_dir;
  // The global step to stop at. Without one, a hook or the end of the input stops the run.
  std::optional<int64_t> last_step;
  // There is always a save at the end.
  Every save_every = {.time = absl::Minutes(10)};
  SaverOptions checkpoints;  // All but its run_dir.

  // Hooks are called in this order: chief-only, stock, the others. Chief-only hooks cannot use
  // collectives, or add state.
  Hooks chief_only_hooks;
  Hooks hooks;
  std::vector<std::shared_ptr<QueueRunner>> queue_runners;

  bool show_progress = true;
  // std::nullopt turns the guard off.
  std::optional<OnNonFinite> on_non_finite = OnNonFinite::kFail;

  RecoveryOptions recovery;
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

}  // namespace convoy
