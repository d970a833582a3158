// Master weights for mixed-precision training: 32-bit copies of 16-bit weights, in which an
// optimizer's small updates are not rounded away.
#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

namespace convoy {

// Creates and holds the 32-bit master of each parameter. Give the masters to the optimizer, and
// this object to DataParallel:
//
//   MasterWeights masters;
//   torch::optim::AdamW adamw(masters.For(model->parameters()));
//   model->to(torch::kBFloat16);
//   auto replica = DataParallel::Create(scaffold, *model, adamw, {.masters = masters}).value();
//
// Each update then steps the masters with 32-bit gradients, and copies them into the model.
class MasterWeights {
 public:
  // Returns each parameter's master, which is created on the parameter's device on first use. Call
  // it before converting the model to 16 bits, so that the masters keep the full precision. A
  // parameter that is a double, or not floating-point, is its own master.
  std::vector<at::Tensor> For(const std::vector<at::Tensor>& parameters);

  // The master that For created for `parameter`, or an undefined tensor if it created none.
  at::Tensor Find(const at::Tensor& parameter) const;

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> masters_;  // Pairs of parameter and master.
};

}  // namespace convoy
