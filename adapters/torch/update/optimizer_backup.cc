#include "adapters/torch/update/optimizer_backup.h"

#include <torch/optim/lbfgs.h>

#include <memory>

namespace convoy {

void OptimizerBackup::Take(const torch::optim::Optimizer& optimizer,
                           const NamedTensors& optimized) {
  using History = torch::optim::LBFGSParamState;
  weights_.Take(optimized);
  states_.clear();
  for (const auto& [key, state] : optimizer.state()) {
    const auto* history = dynamic_cast<const History*>(state.get());
    if (history == nullptr) continue;
    // The copy shares its tensors with the original. Clone the only one that LBFGS changes in
    // place.
    auto copy = std::make_unique<History>(*history);
    if (copy->prev_flat_grad().defined()) copy->prev_flat_grad(copy->prev_flat_grad().clone());
    states_[key] = std::move(copy);
  }
}

void OptimizerBackup::PutBack(torch::optim::Optimizer& optimizer) {
  weights_.PutBack();
  if (dynamic_cast<torch::optim::LBFGS*>(&optimizer) != nullptr) optimizer.state().swap(states_);
}

}  // namespace convoy
