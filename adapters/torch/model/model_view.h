// What convoy knows of a model, whether it is a module, a script or only some tensors.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "convoy/torch/data_parallel.h"

namespace convoy {

struct ModelView {
  // Whether one module of the model is in training mode.
  struct Mode {
    std::string module;  // Empty for the model itself.
    std::function<bool()> get;
    std::function<void(bool)> set;  // It may also set the modes of the module's children.
  };

  // The module must outlive the view.
  static ModelView Of(torch::nn::Module& module);
  // None of its tensors is undefined.
  static ModelView Of(ModelTensors tensors);

  // Gives each module the mode that `wanted` has for its index.
  void SetModes(const std::function<bool(size_t)>& wanted) const;

  // Fails if the module has gained, lost or replaced a tensor since the view was made.
  absl::Status CheckTensorsStay() const;

  ModelTensors tensors;
  std::vector<Mode> modes;  // Parents come before their children.
  // Whether its dropout and batch norm may stay in training mode, whatever is switched.
  bool ignores_mode = false;
  std::function<NamedTensors()> list_tensors;  // As the module has them now. It may be empty.
};

}  // namespace convoy
