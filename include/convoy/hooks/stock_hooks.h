// The standard hooks for stopping, saving, logging and showing progress. Give each of them to every
// rank. Those that print do so only on the chief.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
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

// Returns a hook that stops the session once the global step has reached `last_step`. If a restored
// run has reached it already, no step is run.
std::shared_ptr<Hook> StopAtStepHook(int64_t last_step);
// Returns a hook that stops the session `steps` steps after the global step at which its first
// session began.
std::shared_ptr<Hook> StopAfterStepsHook(int64_t steps);

// Callbacks around each new checkpoint, which are made on every rank. Every method is optional, and
// may throw. With a listener, training waits for each save, and no failed save is tolerated.
class CheckpointListener {
 public:
  virtual ~CheckpointListener() = default;

  // Called once, before the session is created, while ops and state can still be added.
  virtual absl::Status Begin(Scaffold& /*scaffold*/) { return absl::OkStatus(); }
  // Called before the state is copied for a checkpoint.
  virtual absl::Status BeforeSave(HookContext& /*context*/) { return absl::OkStatus(); }
  // Called once the checkpoint is durable.
  virtual absl::Status AfterSave(HookContext& /*context*/) { return absl::OkStatus(); }
  // Called when the session closes, after the final save.
  virtual absl::Status End(HookContext& /*context*/) { return absl::OkStatus(); }
};
// A list of listeners, in the order in which they are called.
using CheckpointListeners = std::vector<std::shared_ptr<CheckpointListener>>;

// Returns a hook that saves each step that is due, each step that a hook asks to save, and the last
// step. If `every` has a period, it also saves step 0 of a fresh run. `saver` must be the one in
// SessionManagerOptions.
std::shared_ptr<Hook> CheckpointSaverHook(std::shared_ptr<Saver> saver, Every every,
                                          CheckpointListeners listeners = {});

// Returns a hook that measures the training speed, from the end of a session's first step on, and
// logs it as "steps_per_second". With `print`, the chief also prints it. Under names that begin
// with "convoy/", it also logs the samples a second over all ranks, a step's time for input,
// compute, communication and saving, and each GPU's use, memory, temperature and throttling. Those
// need a collective, so it leaves them out if it runs on the chief alone.
std::shared_ptr<Hook> StepCounterHook(Every every = {.steps = 100}, bool print = true);

// Returns a hook that prints the chief's values of scalar `ops`, which it fetches only in the steps
// that are due. With `at_end` it runs them once more when the session closes, so they must not need
// a step.
std::shared_ptr<Hook> LoggingHook(std::vector<AnyOp> ops, Every every = {.steps = 100},
                                  bool at_end = false);

// Returns a hook that writes whatever hooks log to `sinks`. In step 1 and in the steps that are
// due, it also writes the step's metrics and the means of the scalar `ops`, which it fetches only
// then. The run fails if a hook logs the name of one of those metrics. A resumed run writes only
// the steps after its checkpoint. See Sink for what happens when a sink fails.
std::shared_ptr<Hook> SummarySaverHook(Sinks sinks, Every every = {.steps = 100},
                                       std::vector<AnyOp> ops = {});

// Returns a hook that keeps the RunRecord, with these `options` in it, in the run directory's
// convoy-run.json. Give it to every rank, before any SummarySaverHook, whose sinks then get the
// record. A file that cannot be written causes only a warning.
std::shared_ptr<Hook> RunRecordHook(std::map<std::string, std::string> options = {});

// Returns a hook that runs `args` when the session closes, and passes the values to `receive`. That
// run must not be a step.
std::shared_ptr<Hook> FinalOpsHook(RunArgs args, std::function<void(const Values&)> receive);

// Returns a hook that calls `make_feeds` before every run, and adds the result to the run's feeds.
std::shared_ptr<Hook> FeedHook(std::function<Feeds()> make_feeds);

// Options of EarlyStoppingHook.
struct EarlyStopping {
  // The name of the scalar to watch. A metric that a hook logs on every rank, such as "eval/loss",
  // counts in every step that has it. The loss, or a metric that an op logs, is read at the period
  // `every`. If nothing has logged the metric by the first evaluation, the run is saved and fails.
  std::string metric;
  // Whether the metric improves by rising, as accuracy does, or by falling, as a loss does.
  bool higher_is_better = false;
  // How many values in a row may fail to improve on the best one. The last of them stops training.
  int64_t patience = 5;
  // A value is an improvement only if it beats the best one by more than this.
  double min_gain = 0;
  // How often the metric is read, if it is the loss or an op logs it.
  Every every = {.steps = 100};
};

// Returns a hook that stops training when a metric no longer improves. What it has seen is saved in
// checkpoints, and is forgotten if the metric or its direction changes.
std::shared_ptr<Hook> EarlyStoppingHook(const EarlyStopping& options);

// Returns a hook that shows the step, the chief's loss, the speed and, given `last_step`, the time
// left. On a terminal it updates one line in place; otherwise it logs a line every few seconds. On
// a GPU the loss is that of the step before, which the host need not wait for.
//
// Unless the hook runs on the chief alone, the line also has the samples a second over all ranks,
// the shares of input, compute, communication and saving in the time, and the state of the GPUs.
std::shared_ptr<Hook> ProgressHook(std::optional<int64_t> last_step = std::nullopt);

}  // namespace convoy
