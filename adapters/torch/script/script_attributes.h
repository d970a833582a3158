// Saves the state that a TorchScript module keeps outside its parameters and buffers.
#pragma once

#include <memory>

#include "convoy/torch/data_parallel.h"

namespace convoy {

// Covers the module's tensor attributes, the numbers that its script assigns to, and its strings,
// lists, dictionaries and tuples. Each rank saves its own, and an evaluation leaves them unchanged.
class ScriptAttributes : public State, public StepListener {
 public:
  // Fails for a script that changes an attribute which a checkpoint cannot hold.
  static absl::StatusOr<std::shared_ptr<ScriptAttributes>> Of(const torch::jit::Module& model,
                                                              const ModelTensors& tensors);
};

}  // namespace convoy
