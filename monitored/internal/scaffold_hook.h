#pragma once

#include <memory>

#include "convoy/monitored/hook.h"

namespace convoy {

// A part of a scaffold that needs each session, as an input pipeline does for its threads. It is
// added as a listener, and a session makes it a hook, so that no program can forget to. Its Begin
// is not called.
class ScaffoldHook : public StepListener, public Hook {};

// Calls each hook's Begin, and then puts the scaffold's own before them, since they may rely on its
// threads. What Begin has added refers to the hooks, and so stays only while the result lives.
absl::StatusOr<std::shared_ptr<void>> PrepareHooks(Scaffold& scaffold, Hooks& hooks);

}  // namespace convoy
