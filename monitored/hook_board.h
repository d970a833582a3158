// What a MonitoredSession shares with the contexts that it hands to its hooks. Hooks write their
// fetches, logged values and wishes here, and the session acts on them.
#pragma once

#include <optional>
#include <vector>

#include "convoy/monitored/hook.h"
#include "monitored/internal/hook_metrics.h"
#include "monitored/vote.h"

namespace convoy {

// For the thread that runs the session.
struct HookBoard {
  // Whether a stop has been agreed with the other ranks or, where there is no vote, wished for.
  bool stop_agreed() const {
    return vote.is_alone() ? vote.wished(Vote::kStop) : vote.agreed(Vote::kStop);
  }

  Session& session;
  Coordinator& coordinator;
  Vote vote;
  HookMetrics metrics;

  // These are about the current run. They are kept here so that their memory serves the next one.
  RunArgs caller_args;
  RunArgs all_args;                            // The caller's, with what the hooks have added.
  std::vector<AnyOp> lone_fetches;             // What chief-only hooks have fetched.
  std::vector<std::vector<AnyOp>> fetched_by;  // What each hook has fetched.

  Summaries logged;        // What hooks have logged since the last AfterLog.
  Summaries logged_alone;  // The same for chief-only hooks.
  std::optional<double> save_metric;
  bool step_is_open = false;
  bool saves_now = false;
  bool saves_next = false;
  bool saves_blocked = false;
  bool stopped = false;
  bool closing = false;
};

}  // namespace convoy
