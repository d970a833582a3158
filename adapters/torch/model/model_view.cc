#include "adapters/torch/model/model_view.h"

#include <torch/nn/module.h>

#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/model/module_tensors.h"

namespace convoy {

ModelView ModelView::Of(torch::nn::Module& module) {
  ModelView view = Of(ModelTensorsOf(module));
  view.ignores_mode = false;
  view.list_tensors = [&module] { return TensorsOf(module); };
  const auto add_mode = [&](const std::string& name, auto part) {
    view.modes.push_back({.module = name,
                          .get = [part] { return part->is_training(); },
                          .set = [part](bool training) { part->train(training); }});
  };
  add_mode("", &module);
  for (const auto& part : module.named_modules("", /*include_self=*/false)) {
    add_mode(part.key(), part.value());
  }
  return view;
}

ModelView ModelView::Of(ModelTensors tensors) {
  const auto is_undefined = [](const auto& named) { return !named.second.defined(); };
  std::erase_if(tensors.parameters, is_undefined);
  std::erase_if(tensors.buffers, is_undefined);
  const bool has_switch = static_cast<bool>(tensors.set_evaluating);
  return {.tensors = std::move(tensors), .ignores_mode = !has_switch};
}

void ModelView::SetModes(const std::function<bool(size_t)>& wanted) const {
  for (size_t i = 0; i < modes.size(); ++i) {
    if (const bool training = wanted(i); modes[i].get() != training) modes[i].set(training);
  }
}

absl::Status ModelView::CheckTensorsStay() const {
  if (!list_tensors) return absl::OkStatus();
  std::map<std::string, std::pair<const void*, const void*>> then_and_now;
  for (const NamedTensors* kind : {&tensors.parameters, &tensors.buffers}) {
    for (const auto& [name, tensor] : *kind)
      then_and_now[name].first = tensor.unsafeGetTensorImpl();
  }
  for (const auto& [name, tensor] : list_tensors()) {
    then_and_now[name].second = tensor.unsafeGetTensorImpl();
  }
  for (const auto& [name, identities] : then_and_now) {
    if (identities.first == identities.second) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "The model's '", name,
        "' was added, removed or replaced after the model was given to convoy, so it would be "
        "neither the same on all ranks nor saved. Finish the model first. To load other values, "
        "use LoadWeights or copy_."));
  }
  return absl::OkStatus();
}

}  // namespace convoy
