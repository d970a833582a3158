// Lists the tensors of a torch::nn::Module.
#pragma once

#include <torch/nn/module.h>

#include <utility>

#include "convoy/torch/tensors.h"

namespace convoy {

// Returns the parameters and then the buffers, leaving out those that are undefined.
inline NamedTensors TensorsOf(const torch::nn::Module& module) {
  NamedTensors tensors = module.named_parameters().pairs();
  for (auto& buffer : module.named_buffers().pairs()) tensors.push_back(std::move(buffer));
  std::erase_if(tensors, [](const auto& named) { return !named.second.defined(); });
  return tensors;
}

}  // namespace convoy
