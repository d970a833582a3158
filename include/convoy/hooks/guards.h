// Hooks that find out what is wrong with a run. Give each to every rank.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "convoy/monitored/trigger.h"

namespace convoy {

// What all ranks do about a bad step, in that same step.
enum class OnNonFinite : uint8_t {
  kFail,
  kStop,
  // Goes on, since DataParallel has left out an update whose gradients were not finite.
  kSkip,
  // Fails with Aborted, so that a RecoverableSession, or the next start, goes back to a checkpoint
  // and leaves out the suspect batches: the step's own, for a spike also the one before, and four
  // times as many whenever that has not helped. See Step::batches_to_skip.
  kRollBack,
};

struct GuardOptions {
  // The run fails past so many rollbacks in all, or skipped steps in a row. Rollbacks are recorded
  // in rollbacks.txt in the directory of the session's Saver, and so outlast the process.
  int limit = 3;

  // If above 0, a step is also bad when its mean loss is so many standard deviations above the mean
  // of about the last `spike_window` steps, once there have been that many. Not with kSkip.
  double spike_deviations = 0;
  int64_t spike_window = 100;
};

// Acts when a step's loss or averaged gradients hold a NaN or an infinity, or the loss spikes, and
// names the first rank and tensor. Unless it is skipped, that step's state is never saved. It reads
// the loss and has the gradients checked in every step, so the host waits for its GPU.
std::shared_ptr<Hook> NanGuardHook(OnNonFinite action = OnNonFinite::kFail,
                                   GuardOptions options = {});

// Compares checksums of all replicated state. If they differ, it fails the run before that step is
// saved, and names the first such tensor and the odd ranks.
std::shared_ptr<Hook> ReplicaCheckHook(Every every = {.steps = 1000});

// Warns of a rank for which the others have waited more than `tolerated` of the time, in two
// periods in a row, and says whether it is slow on input or on compute.
std::shared_ptr<Hook> StragglerHook(Every every = {.time = absl::Seconds(5)},
                                    double tolerated = 0.2);

// Traces `steps` steps (at most 1000) from each that is due, but not a session's first. The chief
// writes all ranks' input, ops, collectives, hooks and saves to directory/timeline-STEP.json, which
// Perfetto opens. A trace that cannot be written is tried again with the next, or at the end. If it
// is lost, the run fails once it has finished and been saved.
std::shared_ptr<Hook> ProfilerHook(std::filesystem::path directory, Every every, int steps = 1);

}  // namespace convoy
