// Fills tensors with weights that another run or framework saved, and matches their names as
// WarmStartOptions specifies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "convoy/checkpoint/tensor_source.h"
#include "convoy/session_manager/job.h"
#include "convoy/state/warm_start_options.h"
#include "state/internal/state_list.h"

namespace convoy {

struct TensorToFill {
  std::string name;
  TensorSpec spec;
  // The tensor's bytes in host memory. If there are fewer than `spec` calls for, the tensor is a
  // shard, which a warm start refuses to fill.
  std::span<std::byte> bytes;
  uint64_t begin = 0;  // The offset of a shard's bytes in the whole tensor.
};

// Checks all names and shapes before it reads any data. If the source turns out to be damaged, or
// `options.convert` fails, the tensors may be left partly filled. Each group in `tied` names
// tensors that stand for the same memory. One that the source lacks gets the values of another in
// its group.
absl::StatusOr<WarmStartReport> FillTensors(std::span<const TensorToFill> tensors,
                                            const std::vector<std::vector<std::string>>& tied,
                                            TensorSource& source, const WarmStartOptions& options);

// Fills the replicated tensors of the states, by calling their Save and Restore. It involves no
// other rank. If matching or reading the tensors fails, it changes no state.
absl::StatusOr<WarmStartReport> FillStates(Job& job, const StateList& list, TensorSource& source,
                                           const WarmStartOptions& options);

}  // namespace convoy
