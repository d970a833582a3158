// The hooks that come with convoy. Give each to every rank; those that log do so on the chief.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "convoy/monitored/hook.h"
#include "convoy/session_manager/saver.h"

namespace convoy {

// When a hook acts: at each multiple of `steps`, so that a resume changes nothing, and whenever
// `time` has passed since it last did. Zero turns either off.
struct Every {
  int64_t steps = 0;
  absl::Duration time = absl::ZeroDuration();
};

// Stops once the global step has reached `last_step`; before the first run if it has already.
std::shared_ptr<Hook> StopAtStepHook(int64_t last_step);
// Stops `steps` steps after the one that the first session began from.
std::shared_ptr<Hook> StopAfterStepsHook(int64_t steps);

// Saves when due, on a hook's RequestSave, and at the end; with a period, also step 0 of a fresh
// run. Time is the chief's. `saver` is the one in SessionManagerOptions.
std::shared_ptr<Hook> CheckpointSaverHook(std::shared_ptr<Saver> saver, Every every);

// Measures steps per second, from the end of a session's first step on. By default it logs them.
using StepRateSink = std::function<void(int64_t step, double steps_per_second)>;
std::shared_ptr<Hook> StepCounterHook(Every every = {.steps = 100}, StepRateSink sink = nullptr);

// Logs the chief's values of scalar ops, which it fetches only with the steps that are due.
// `at_end` runs them once more when the session closes, so they must not need a step.
std::shared_ptr<Hook> LoggingHook(std::vector<AnyOp> ops, Every every = {.steps = 100},
                                  bool at_end = false);

// Acts when a step's loss or averaged gradients hold a NaN or an infinity, and names the ranks
// whose loss does. That step's state is never saved.
enum class OnNonFinite : uint8_t { kFail, kStop };
std::shared_ptr<Hook> NanGuardHook(OnNonFinite action = OnNonFinite::kFail);

// Shows step, loss, rate and time left: as a live line on a terminal, else a line every few
// seconds.
std::shared_ptr<Hook> ProgressHook(std::optional<int64_t> last_step = std::nullopt);

}  // namespace convoy
