// Lists the tensors of a model.
#pragma once

#include <torch/nn/module.h>

#include "convoy/torch/data_parallel.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Returns the parameters and then the buffers, leaving out those that are undefined.
inline NamedTensors TensorsOf(const ModelTensors& model) {
  NamedTensors tensors = model.parameters;
  tensors.insert(tensors.end(), model.buffers.begin(), model.buffers.end());
  std::erase_if(tensors, [](const auto& named) { return !named.second.defined(); });
  return tensors;
}

inline ModelTensors ModelTensorsOf(const torch::nn::Module& module) {
  return {.parameters = module.named_parameters().pairs(),
          .buffers = module.named_buffers().pairs()};
}

inline NamedTensors TensorsOf(const torch::nn::Module& module) {
  return TensorsOf(ModelTensorsOf(module));
}

}  // namespace convoy
