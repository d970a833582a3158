// Undoes an optimizer's step that has called its closure more than once.
#pragma once

#include <torch/optim/optimizer.h>

#include <type_traits>
#include <utility>

#include "adapters/torch/tensor_copies.h"

namespace convoy {

// LBFGS moves the weights before it sees the next gradient. This keeps the weights and the history
// as they were before its step, for the case that this gradient is not finite. libtorch's other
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
