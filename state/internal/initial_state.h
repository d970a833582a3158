// The state of step 0: made the same on all ranks, and kept until there is a checkpoint.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/session_manager/job.h"
#include "state/internal/state_list.h"

namespace convoy {

// One copy in memory of this rank's state.
class InitialState {
 public:
  // Every rank calls it, after the chief has initialized its state. Refuses ranks whose replicated
  // tensors differ in name, dtype or shape, naming the tensor; else restores the chief's on every
  // rank. Per-rank and sharded tensors stay as they are. The job and `list` must outlive the
  // result.
  static absl::StatusOr<std::unique_ptr<InitialState>> Share(Job& job, const StateList& list);

  // Likewise for only the named states, of which it keeps no copy. They are restored only if
  // the ranks differ in them.
  static absl::Status ShareOnly(Job& job, const StateList& list,
                                const std::set<std::string>& states);

  virtual ~InitialState() = default;

  // Every rank calls it. Puts the state back to what it was when Share returned.
  virtual absl::Status Restore() = 0;
};

}  // namespace convoy
