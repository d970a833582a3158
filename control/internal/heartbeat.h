// What a rank tells the job's arbiter about itself, in answer to each pulse.
#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace convoy {

inline constexpr absl::Duration kPulseInterval = absl::Milliseconds(200);
// How long the ranks get to unwind, once one of them is leaving a failed job.
inline constexpr absl::Duration kLeavingGrace = absl::Seconds(3);
// How much longer than the hang timeout a process waits for a pulse before it ends itself.
inline constexpr absl::Duration kOrphanMargin = absl::Seconds(2);

struct Heartbeat {
  uint64_t progress = 0;  // It changes whenever the rank gets further.
  bool waiting = false;   // Whether the rank only waits for other ranks.
  bool training = false;  // True from a session's first step until the session is closed.
  bool preempting = false;
  // Whether a session or a Saver's loop looks for a preemption, and so will save and stop by
  // itself.
  bool heeds_preemption = false;
  bool saving = false;  // Whether it is writing a checkpoint that all ranks have begun.
  int64_t step = -1;    // The step that it is making or has last made, or -1 if there is none.
  std::string place;    // What its training thread is doing, such as "op 'loss'".
  absl::Duration hang_timeout;
  absl::Duration startup_timeout;
  absl::Duration step_time;        // Spent by this process on steps that were not rolled back.
  absl::Duration saved_step_time;  // The part of that time which a checkpoint holds.
  // The program has a Saver and a loop of its own, whose steps convoy does not see.
  bool runs_own_loop = false;
  // The checkpoint that holds every step of this rank, once it is committed. Empty if there is
  // none. A rank that is preempting sends a heartbeat whenever this changes, so that it is never
  // stale.
  std::string current_checkpoint;
  std::string job_id;  // See JobSettings.
};

}  // namespace convoy
