// The options of a Block, which convoy/torch/block.h explains.
#pragma once

#include <c10/core/ScalarType.h>

#include <optional>

namespace convoy {

// Options of a Block. They must be the same on every rank.
struct BlockOptions {
  // Whether each rank keeps only its slice of the module's parameters.
  bool shard = true;
  // Whether a forward pass keeps only its inputs, and is run again when the backward pass needs its
  // activations. The results keep their bits: the second run has the first one's random numbers,
  // buffers and autocast, and changes none of them. It must not depend on anything else that
  // changes.
  bool recompute = false;
  // With `shard`, the 16-bit dtype in which the parameters are gathered and the module computes,
  // once a DataParallel has the model. The slices keep their own dtype, and so do checkpoints.
  // Floating-point tensors among the arguments are converted to it, and the results back.
  std::optional<c10::ScalarType> dtype;
  // With `shard`, whether the ranks of each host together also keep a whole copy of the parameters.
  // Only the first gather after an update then goes between hosts. It changes no result.
  bool replicate_on_hosts = false;
};

}  // namespace convoy
