// Makes the state of step 0 the same on all ranks, and keeps a copy of it for a recovery that
// happens before the first checkpoint.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/session_manager/job.h"
#include "state/internal/state_list.h"

namespace convoy {

// A copy of this rank's initial state in memory. Only the thread that runs the session may use it.
class InitialState {
 public:
  // Every rank calls it, after the chief has initialized its state. It gives every rank the chief's
  // replicated tensors, and leaves per-rank and sharded tensors unchanged. If the ranks' replicated
  // tensors differ in name, dtype or shape, it fails and names the tensor. `job` and `list` must
  // outlive the result.
  static absl::StatusOr<std::unique_ptr<InitialState>> Share(Job& job, const StateList& list);

  // Every rank calls it. It gives every rank the chief's replicated tensors of the named states
  // only, and keeps no copy. It restores those states only if they differ between the ranks.
  static absl::Status ShareOnly(Job& job, const StateList& list,
                                const std::set<std::string>& states);

  virtual ~InitialState() = default;

  // Every rank calls it. Puts the state back to what it was when Share returned.
  virtual absl::Status Restore() = 0;
};

}  // namespace convoy
