// Fills tensors from weights that something else saved, matching their names as WarmStartOptions
// say.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "convoy/checkpoint/tensor_source.h"
#include "convoy/session_manager/job.h"
#include "convoy/state/warm_start_options.h"
#include "state/internal/state_list.h"

namespace convoy {

struct TensorToFill {
  std::string name;
  TensorSpec spec;
  std::span<std::byte> bytes;  // The host's. Fewer than `spec` has mean a shard, which is refused.
};

// Checks all names and shapes before it reads. Damage, or `convert`, may leave the tensors half
// filled.
absl::StatusOr<WarmStartReport> FillTensors(std::span<const TensorToFill> tensors,
                                            TensorSource& source, const WarmStartOptions& options);

// Fills the replicated tensors of the states, through their Save and Restore. It involves no other
// rank, and changes no state if it fails.
absl::StatusOr<WarmStartReport> FillStates(Job& job, const StateList& list, TensorSource& source,
                                           const WarmStartOptions& options);

}  // namespace convoy
