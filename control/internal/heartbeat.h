// The heartbeat, in which a rank reports its state to the job's arbiter. The arbiter asks for one
// at regular intervals with a message that is called a pulse.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"

namespace convoy {

inline constexpr absl::Duration kPulseInterval = absl::Milliseconds(200);
// How long the ranks get to unwind, once one of them is leaving a failed job.
inline constexpr absl::Duration kLeavingGrace = absl::Seconds(3);
// How much longer than the hang timeout a process waits for a pulse before it ends itself.
inline constexpr absl::Duration kOrphanMargin = absl::Seconds(2);

// How the first save that began after a request for one has ended.
struct SaveAnswer {
  int64_t request = 0;          // The number from Arbiter::RequestSave, or 0 if there was none.
  std::optional<int64_t> step;  // The step that was committed, or nothing if the save failed.
};

struct Heartbeat {
  uint64_t progress = 0;    // A counter that changes whenever the rank makes progress.
  bool waiting = false;     // Whether the rank is waiting for other ranks, and for nothing else.
  bool training = false;    // True from a session's first step until the session is closed.
  bool preempting = false;  // Whether the rank is to save and stop, for whatever reason.
  bool signalled = false;   // Whether a signal to its own process is such a reason.
  // Whether a session or a loop with a Saver checks for preemption, so that the rank will save and
  // stop by itself.
  bool heeds_preemption = false;
  bool saving = false;  // Whether the rank is writing a checkpoint that all ranks have begun.
  int64_t step = -1;    // The step that the rank is running or last ran, or -1 if none.
  // The step from which this process began to train: the one that it restored, or 0 on a fresh
  // start. It is -1 until a session has shown which.
  int64_t resumed_step = -1;
  // The newest step from which the rank knows that a restart could resume, or -1 if none.
  int64_t resumable_step = -1;
  int64_t undone_steps = 0;  // How many finished steps the recoveries in this process have undone.
  std::string place;         // What the training thread is doing, such as "op 'loss'".
  absl::Duration hang_timeout;
  absl::Duration startup_timeout;
  // The time that this process has spent on steps that were not rolled back.
  absl::Duration step_time;
  absl::Duration saved_step_time;  // The part of `step_time` whose steps are in a checkpoint.
  // Whether the program has a Saver and a loop of its own, whose steps convoy does not see.
  bool runs_own_loop = false;
  // The path of the checkpoint that, once committed, holds every step of this rank. It is empty if
  // there is none. During a preemption the rank sends a heartbeat whenever this changes, so that
  // the arbiter's copy is never stale.
  std::string current_checkpoint;
  std::string job_id;  // See JobSettings::job_id.
  // The folder of checkpoints that the rank has last opened, and the token of the chief's lock on
  // it. Both are empty until it has opened one.
  std::string checkpoints_folder;
  std::string checkpoints_token;
  SaveAnswer save_answer;
  // The memory of the rank's process, and what all processes use of its GPU. Each is -1 if unknown.
  int64_t resident_bytes = -1;
  int64_t gpu_bytes = -1;
};

}  // namespace convoy
