// What a Session runs and where it began, for the SessionManager that prepares it and the wrappers
// that call hooks. Get it from Session::contents().
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convoy/session_manager/session.h"

namespace convoy {

struct SessionContents {
  // These two call the listeners' HookBegins and HooksEnd. The three arguments tell apart the calls
  // at one global step. BeginHook may throw.
  void BeginHook(absl::string_view caller, absl::string_view method, int64_t occasion) const;
  absl::Status EndHooks() const;

  const Graph graph;
  const std::vector<std::shared_ptr<StepListener>> listeners;
  const std::string target;

  // The SessionManager sets the rest, and then each step advances the global step.
  std::atomic<int64_t> global_step = 0;
  std::weak_ptr<Saver> saver;
  std::optional<int64_t> restored_step;
  // Whether this is a recovery before the first save. The state that the init function leaves is
  // then replaced by what it left the first time.
  bool goes_back_to_initial_state = false;
};

}  // namespace convoy
