// The state that a MonitoredSession shares with the contexts that it passes to its hooks. Hooks
// record their fetches, logged values and requests to stop or save here, for the session to act on.
#pragma once

#include <optional>
#include <vector>

#include "convoy/monitored/hook.h"
#include "monitored/internal/hook_metrics.h"
#include "monitored/internal/late_work.h"
#include "monitored/internal/session_notes.h"
#include "monitored/vote.h"
#include "session_manager/internal/before_save.h"

namespace convoy {

// Only the thread that runs the session may use it.
struct HookBoard {
  // Returns whether the ranks have agreed to stop. If this rank decides alone, a request is enough.
  bool stop_agreed() const {
    return vote.is_alone() ? vote.wished(Vote::kStop) : vote.agreed(Vote::kStop);
  }

  Session& session;
  Coordinator& coordinator;
  Vote vote;
  HookMetrics metrics;
  LateWork late_work;
  SessionNotes notes;
  std::shared_ptr<const BeforeSave::Check> before_save;  // It finishes the late work.

  // These describe the current run. They are kept here so that the next run reuses their memory.
  RunArgs caller_args;
  RunArgs all_args;                            // The caller's arguments, plus the hooks' additions.
  std::vector<AnyOp> lone_fetches;             // What chief-only hooks have fetched.
  std::vector<std::vector<AnyOp>> fetched_by;  // What each hook has fetched.

  Summaries logged;        // What hooks on every rank have logged since the last AfterLog.
  Summaries logged_alone;  // What chief-only hooks have logged since the last AfterLog.
  std::optional<double> save_metric;
  bool step_is_open = false;
  bool saves_now = false;
  bool saves_next = false;
  bool saves_blocked = false;
  bool stopped = false;
  bool closing = false;
  bool has_finished_late_work_for_good = false;
};

}  // namespace convoy
