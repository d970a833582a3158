// What a TorchScript module changes besides its parameters and buffers.
#pragma once

#include <memory>

#include "convoy/torch/data_parallel.h"

namespace convoy {

// Tensor attributes, the numbers that the script assigns to, and its strings, lists, dictionaries
// and tuples. They are each rank's own, and an evaluation leaves them as they were.
class ScriptAttributes : public State, public StepListener {
 public:
  // Fails for a script that changes an attribute which a checkpoint cannot hold.
  static absl::StatusOr<std::shared_ptr<ScriptAttributes>> Of(const torch::jit::Module& model,
                                                              const ModelTensors& tensors);
};

}  // namespace convoy
