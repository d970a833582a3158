// The hooks that come with convoy. Give each to every rank; those that log do so on the chief.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "convoy/hooks/guards.h"
#include "convoy/hooks/sinks.h"
#include "convoy/hooks/threads_hook.h"
#include "convoy/monitored/hook.h"
#include "convoy/monitored/trigger.h"
#include "convoy/session_manager/saver.h"

namespace convoy {

// Stops once the global step has reached `last_step`; before the first run if it has already.
std::shared_ptr<Hook> StopAtStepHook(int64_t last_step);
// Stops `steps` steps after the one that the first session began from.
std::shared_ptr<Hook> StopAfterStepsHook(int64_t steps);

// Told of each new checkpoint, on every rank. Every method is optional, and may throw.
class CheckpointListener {
 public:
  virtual ~CheckpointListener() = default;

  virtual absl::Status Begin(Scaffold& /*scaffold*/) { return absl::OkStatus(); }
  virtual absl::Status BeforeSave(HookContext& /*context*/) { return absl::OkStatus(); }
  // Once it is durable. So with a listener, training waits for each save, and none may fail.
  virtual absl::Status AfterSave(HookContext& /*context*/) { return absl::OkStatus(); }
  // After the last save.
  virtual absl::Status End(HookContext& /*context*/) { return absl::OkStatus(); }
};
using CheckpointListeners = std::vector<std::shared_ptr<CheckpointListener>>;

// Saves when due, on a hook's RequestSave, and at the end; with a period, also step 0 of a fresh
// run. `saver` is the one in SessionManagerOptions.
std::shared_ptr<Hook> CheckpointSaverHook(std::shared_ptr<Saver> saver, Every every,
                                          CheckpointListeners listeners = {});

// Measures steps per second, from the end of a session's first step on, and logs them as
// "steps_per_second". The chief may also print them.
std::shared_ptr<Hook> StepCounterHook(Every every = {.steps = 100}, bool print = true);

// Logs the chief's values of scalar ops, which it fetches only with the steps that are due.
// `at_end` runs them once more when the session closes, so they must not need a step.
std::shared_ptr<Hook> LoggingHook(std::vector<AnyOp> ops, Every every = {.steps = 100},
                                  bool at_end = false);

// Writes to the sinks whatever hooks log, and in step 1 and when due also the step's metrics and
// the means of the scalar `ops`, which it fetches only then. A resumed run writes only the steps
// after its checkpoint. What a failing sink lacks is held back for it: see Sink. It fails the run
// if a hook logs the name of one of those metrics.
std::shared_ptr<Hook> SummarySaverHook(Sinks sinks, Every every = {.steps = 100},
                                       std::vector<AnyOp> ops = {});

// Makes a run, which must be no step, when the session closes, and hands over its values.
std::shared_ptr<Hook> FinalOpsHook(RunArgs args, std::function<void(const Values&)> receive);

// Calls `make_feeds` before every run, and feeds what it returns.
std::shared_ptr<Hook> FeedHook(std::function<Feeds()> make_feeds);

// Watches a scalar. One that a hook logs on every rank, such as "eval/loss", counts whenever a step
// has it; the loss, or what an op logs, is read `every` so often. What it has seen is in the
// checkpoint, and is forgotten if the metric or its direction changes. If nothing has logged the
// metric by the first evaluation, the run is saved and fails.
struct EarlyStopping {
  std::string metric;
  bool higher_is_better = false;
  int64_t patience = 5;  // Stops after so many values in a row that are no gain on the best.
  double min_gain = 0;
  Every every = {.steps = 100};
};
std::shared_ptr<Hook> EarlyStoppingHook(const EarlyStopping& options);

// Shows step, the chief's loss, rate and time left: as a live line on a terminal, else a line every
// few seconds.
std::shared_ptr<Hook> ProgressHook(std::optional<int64_t> last_step = std::nullopt);

}  // namespace convoy
