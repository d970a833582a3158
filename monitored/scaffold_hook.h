#pragma once

#include <memory>

#include "convoy/monitored/hook.h"
#include "session_manager/internals.h"

namespace convoy {

// A part of a scaffold that needs each session, as an input pipeline does for its threads. It is
// added as a listener, and a session makes it a hook, so that no program can forget to. Its Begin
// is not called.
class ScaffoldHook : public StepListener, public Hook {};

// Puts them before the other hooks, which may rely on their threads.
inline void AddScaffoldHooks(const Scaffold& scaffold, Hooks& hooks) {
  auto next = hooks.begin();
  for (const auto& listener : ListenersOf(scaffold)) {
    if (const auto hook = std::dynamic_pointer_cast<ScaffoldHook>(listener)) {
      next = hooks.insert(next, hook) + 1;
    }
  }
}

}  // namespace convoy
