// The internals of a Session: what it runs and where it started. The SessionManager that prepares
// the session and the wrappers that call hooks get them from Session::contents().
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convoy/session_manager/session.h"
#include "session_manager/internal/before_save.h"

namespace convoy {

struct SessionContents {
  // Calls each listener's HookBegins, with a key that is derived from the global step and the
  // arguments. The arguments must distinguish the calls within one global step. It may throw.
  void BeginHook(absl::string_view caller, absl::string_view method, int64_t occasion) const;
  // Calls each listener's HooksEnd, and returns an exception as a status.
  absl::Status EndHooks() const;

  const Graph graph;
  const std::vector<std::shared_ptr<StepListener>> listeners;
  const std::string target;
  const std::shared_ptr<BeforeSave> before_save;  // The scaffold's.

  // The SessionManager sets the remaining fields. After that, each step advances `global_step`.
  std::atomic<int64_t> global_step = 0;
  std::weak_ptr<Saver> saver;
  std::optional<int64_t> restored_step;
  // Whether this session is a recovery before the first save. The init function then runs again,
  // but the state that it produces is replaced by the copy that was kept from the first time.
  bool goes_back_to_initial_state = false;
};

}  // namespace convoy
