// One view of a model's tensors and training modes, whether the model is a torch::nn::Module, a
// TorchScript module or only a list of tensors.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "convoy/torch/data_parallel.h"

namespace convoy {

struct ModelView {
  // Gets and sets whether one module of the model is in training mode.
  struct Mode {
    std::string module;  // Empty for the model itself.
    std::function<bool()> get;
    std::function<void(bool)> set;  // It may also set the modes of the module's children.
  };

  // The module must outlive the view.
  static ModelView Of(torch::nn::Module& module);
  // The view leaves out the tensors that are undefined.
  static ModelView Of(ModelTensors tensors);

  // Puts the module of modes[i] into training mode if wanted(i), and into evaluation mode
  // otherwise.
  void SetModes(const std::function<bool(size_t)>& wanted) const;

  // Fails if the module has gained, lost or replaced a tensor since the view was made.
  absl::Status CheckTensorsStay() const;

  ModelTensors tensors;
  std::vector<Mode> modes;  // Parents come before their children.
  // Whether dropout and batch norm may keep behaving as in training after all modes are switched.
  bool ignores_mode = false;
  // Lists the tensors that the module has now. It is null unless the model is a torch::nn::Module.
  std::function<NamedTensors()> list_tensors;
};

}  // namespace convoy
