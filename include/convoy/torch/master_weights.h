// 32-bit copies of 16-bit weights, in which an optimizer's small steps are not rounded away.
#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

namespace convoy {

// Give the masters to the optimizer, and this object to DataParallel:
//
//   MasterWeights masters;
//   torch::optim::AdamW adamw(masters.For(model->parameters()));
//   model->to(torch::kBFloat16);
//   auto replica = DataParallel::Create(scaffold, *model, adamw, {.masters = masters}).value();
//
// Update then steps the masters with the gradients in 32 bits, and rounds them into the model.
class MasterWeights {
 public:
  // Each parameter's master, made on its device when it is first asked for. Ask before converting
  // the model to keep all its digits. A parameter that is a double, or no float, is its own master.
  std::vector<at::Tensor> For(const std::vector<at::Tensor>& parameters);

  // Undefined if none was made.
  at::Tensor Find(const at::Tensor& parameter) const;

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> masters_;  // With the parameter first.
};

}  // namespace convoy
