// Undoes the step of an optimizer that calls its closure more than once.
#pragma once

#include <torch/optim/optimizer.h>

#include <type_traits>
#include <utility>

#include "adapters/torch/tensor_copies.h"

namespace convoy {

// LBFGS changes the weights before it sees the next gradient, which may turn out not to be finite.
// This keeps the weights and the LBFGS history as they were before the step. libtorch's other
// optimizers call their closure before they change anything.
class OptimizerBackup {
 public:
  void Take(const torch::optim::Optimizer& optimizer, const NamedTensors& optimized);
  void PutBack(torch::optim::Optimizer& optimizer);

 private:
  TensorCopies weights_;
  std::decay_t<decltype(std::declval<torch::optim::Optimizer&>().state())> states_;
};

}  // namespace convoy
