// Hooks that belong to a scaffold, and the preparation of a session's list of hooks.
#pragma once

#include <memory>

#include "convoy/monitored/hook.h"

namespace convoy {

// A part of a scaffold that must be called for each session, as an input pipeline must in order to
// start its threads. It is added to the scaffold as a step listener, and each session adds it to
// its hooks, so that a program cannot forget to. Its Begin is not called.
class ScaffoldHook : public StepListener, public Hook {};

// Every rank calls it. Calls each hook's Begin, and then inserts the scaffold's ScaffoldHooks at
// the front of `hooks`, since the others may rely on their threads. What Begin adds to the scaffold
// refers to the hooks, so it is removed when the result is destroyed.
absl::StatusOr<std::shared_ptr<void>> PrepareHooks(Scaffold& scaffold, Hooks& hooks);

}  // namespace convoy
