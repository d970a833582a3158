// What a program has added to a Scaffold, for the rest of the library to read and extend. Get it
// from Scaffold::contents(). Like the scaffold, it must not change while a session is open.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "convoy/session_manager/scaffold.h"
#include "state/internal/state_list.h"

namespace convoy {

struct GradientSyncOptions;

struct ScaffoldContents {
  // Records how the gradients of `model` are averaged, which the bits of a run depend on.
  void AddSyncSettings(const std::string& model, const GradientSyncOptions& options, bool sharded);

  Graph graph;
  StateList saved;
  std::vector<std::shared_ptr<StepListener>> listeners;  // In the order in which they were added.
  std::weak_ptr<void> freeze;  // The open sessions hold it, and so keep the scaffold frozen.
};

}  // namespace convoy
