// Hooks that diagnose a run: NaNs and loss spikes, diverging replicas, slow ranks, and a profiler.
// Give each of them to every rank.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "convoy/monitored/trigger.h"

namespace convoy {

// What NanGuardHook does about a bad step, which is one with a NaN, an infinity or a loss spike.
// All ranks act together.
enum class OnNonFinite : uint8_t {
  // Fails the run, without saving the bad step.
  kFail,
  // Stops the run with a warning, without saving the bad step.
  kStop,
  // Goes on with a warning, provided that the update was left out because its gradients were not
  // finite, as DataParallel does. Any other bad step fails the run.
  kSkip,
  // Fails with Aborted, so that a RecoverableSession, or the next start, goes back to a checkpoint
  // and skips the suspect batches. Those are the step's own and, for a spike, the one before. Each
  // time that does not help, four times as many are skipped. See Step::batches_to_skip.
  kRollBack,
};

// The limits of NanGuardHook, and its detection of loss spikes.
struct GuardOptions {
  // How many rollbacks in total, or skipped steps in a row, are allowed before the run fails.
  // Rollbacks are recorded in rollbacks.txt in the run directory of the session's Saver, so their
  // count survives a restart.
  int limit = 3;

  // If above 0, a step is also bad when its mean loss is this many standard deviations above the
  // loss's moving average. It cannot be combined with OnNonFinite::kSkip.
  double spike_deviations = 0;
  // Roughly how many steps the loss's moving average covers; at least 2. No spike is detected
  // before that many steps have run.
  int64_t spike_window = 100;
};

// Returns a hook that takes `action` when a step's loss or averaged gradients hold a NaN or an
// infinity, or the loss spikes. Its message names the first bad rank and tensor. The step's state
// is never saved, unless its update was skipped. On a GPU it checks each step after the next one
// has been queued, unless the action is kStop, or the step is saved, evaluated or the last.
std::shared_ptr<Hook> NanGuardHook(OnNonFinite action = OnNonFinite::kFail,
                                   GuardOptions options = {});

// Returns a hook that compares checksums of all replicated state across the ranks. If they differ,
// it fails the run before that step is saved, and names the first such tensor and the ranks that
// differ from the majority.
std::shared_ptr<Hook> ReplicaCheckHook(Every every = {.steps = 1000});

// Returns a hook that warns of a slow rank, and says whether its input, its computation, its GPU or
// its saving is slow, and whether its GPU is throttled. A rank is slow if the others have waited
// for it more than the fraction `tolerated` of the time, in two periods in a row.
std::shared_ptr<Hook> StragglerHook(Every every = {.time = absl::Seconds(5)},
                                    double tolerated = 0.2);

// Returns a hook that traces `steps` steps, at most 1000, starting at each step that is due other
// than a session's first. The chief writes all ranks' input waits, ops, collectives, hooks and
// saves to `directory/timeline-STEP.json`, in the Chrome trace format that Perfetto reads.
//
// A trace that cannot be written is retried with the next one, or at the end. If it is lost, the
// run fails after it has finished and been saved.
std::shared_ptr<Hook> ProfilerHook(std::filesystem::path directory, Every every, int steps = 1);

}  // namespace convoy
