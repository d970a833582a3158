#include "adapters/torch/update/optimizer_groups.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace convoy {

absl::Status CheckOptimizerTrains(const torch::optim::Optimizer& optimizer,
                                  const NamedTensors& parameters, const MasterWeights& masters) {
  std::unordered_set<const void*> optimized;
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& tensor : group.params()) optimized.insert(tensor.unsafeGetTensorImpl());
  }
  std::unordered_set<const void*> known;
  for (const auto& [name, parameter] : parameters) {
    const at::Tensor master = masters.Find(parameter);
    known.insert((master.defined() ? master : parameter).unsafeGetTensorImpl());
    if (!master.defined()) continue;
    if (optimized.contains(parameter.unsafeGetTensorImpl())) {
      return absl::InvalidArgumentError(absl::StrCat("The optimizer has parameter '", name,
                                                     "', which has a master. Give it the master."));
    }
    if (master.sizes() != parameter.sizes()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The master of '", name,
          "' has another shape, as after a sharded optimizer has cut it to a slice. Make new "
          "masters and a new optimizer for each DataParallel."));
    }
    if (master.device() != parameter.device()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Parameter '", name, "' is on ", parameter.device().str(), " and its master on ",
          master.device().str(), ". Move the model before asking for its masters."));
    }
  }
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      if (known.contains(tensor.unsafeGetTensorImpl())) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "The optimizer has a tensor of shape ", c10::str(tensor.sizes()),
          " that is no parameter of the model, and would be neither averaged nor saved. Register "
          "it with the model, or if it is a master, set DataParallelOptions::masters."));
    }
  }
  return absl::OkStatus();
}

OptimizerGroups::OptimizerGroups(torch::optim::Optimizer& optimizer) : optimizer_(optimizer) {
  for (const auto& group : optimizer.param_groups()) {
    tensors_.push_back(group.params());
    options_.push_back(group.options().clone());
    for (const at::Tensor& tensor : group.params()) all_.insert(tensor.unsafeGetTensorImpl());
  }
}

absl::Status OptimizerGroups::CheckUnchanged() const {
  const auto has_same_tensors = [](const auto& group, const std::vector<at::Tensor>& tensors) {
    return std::ranges::equal(group.params(), tensors, &at::Tensor::is_same);
  };
  if (std::ranges::equal(optimizer_.param_groups(), tensors_, has_same_tensors)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      "The optimizer's groups have changed since DataParallel::Create, and new tensors would be "
      "neither averaged nor saved. Finish the model and the optimizer before Create. To train a "
      "part only later, freeze it with requires_grad until then.");
}

void OptimizerGroups::SetLearningRate(double rate) const {
  auto& groups = optimizer_.param_groups();
  for (size_t i = 0; i < groups.size(); ++i) {
    const double base = options_.front()->get_lr();
    groups[i].options().set_lr(base > 0 ? rate * (options_[i]->get_lr() / base) : rate);
  }
}

}  // namespace convoy
