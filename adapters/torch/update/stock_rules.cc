#include "adapters/torch/update/stock_rules.h"

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <typeinfo>

#include "core/internal/macros.h"

namespace convoy {
namespace {

namespace optim = torch::optim;

template <typename Options>
AdamRule AdamRuleOf(const Options& options) {
  return {.learning_rate = options.lr(),
          .beta1 = std::get<0>(options.betas()),
          .beta2 = std::get<1>(options.betas()),
          .epsilon = options.eps(),
          .weight_decay = options.weight_decay(),
          .decoupled_decay = std::is_same_v<Options, optim::AdamWOptions>,
          .amsgrad = options.amsgrad()};
}

}  // namespace

bool CanFuse(const optim::Optimizer& optimizer) {
  const std::type_info& type = typeid(optimizer);
  return type == typeid(optim::SGD) || type == typeid(optim::Adam) || type == typeid(optim::AdamW);
}

UpdateRule RuleOf(const optim::OptimizerOptions& options) {
  if (const auto* sgd = dynamic_cast<const optim::SGDOptions*>(&options)) {
    return SgdRule{.learning_rate = sgd->lr(),
                   .momentum = sgd->momentum(),
                   .dampening = sgd->dampening(),
                   .weight_decay = sgd->weight_decay(),
                   .nesterov = sgd->nesterov()};
  }
  if (const auto* adam = dynamic_cast<const optim::AdamOptions*>(&options)) {
    return AdamRuleOf(*adam);
  }
  return AdamRuleOf(dynamic_cast<const optim::AdamWOptions&>(options));
}

OptimizedTensors::OptimizedTensors(const optim::Optimizer& optimizer, const NamedTensors& optimized)
    : optimizer_(optimizer) {
  for (size_t i = 0; i < optimized.size(); ++i) {
    index_of_[optimized[i].second.unsafeGetTensorImpl()] = i;
  }
}

absl::Status OptimizedTensors::ForEach(
    absl::FunctionRef<absl::Status(size_t, const UpdateRule&)> visit) const {
  for (const optim::OptimizerParamGroup& group : optimizer_.param_groups()) {
    const UpdateRule rule = RuleOf(group.options());
    for (const at::Tensor& tensor : group.params()) {
      CONVOY_RETURN_IF_ERROR(visit(index_of_.at(tensor.unsafeGetTensorImpl()), rule));
    }
  }
  return absl::OkStatus();
}

}  // namespace convoy
