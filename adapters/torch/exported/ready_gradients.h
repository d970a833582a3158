// Hands gradients that have already been computed to autograd, so that whatever follows a backward
// pass works as it does for any model.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace convoy {

// Returns `loss` with a history. A backward pass through it gives each of `parameters` the gradient
// at the same place in `gradients`, which may be undefined, times the gradient that reaches the
// loss. There can be only one such pass. The gradients are not copied, and if the pass starts at
// the loss itself, they are not read either.
at::Tensor WithReadyGradients(const at::Tensor& loss, const std::vector<at::Tensor>& parameters,
                              std::vector<at::Tensor> gradients);

}  // namespace convoy
