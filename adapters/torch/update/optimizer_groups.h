// Checks an optimizer's parameter groups, and remembers them as they were in DataParallel::Create.
#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <unordered_set>
#include <vector>

#include "convoy/torch/master_weights.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Fails unless each of the optimizer's tensors is among `parameters`, or is the master of one.
absl::Status CheckOptimizerTrains(const torch::optim::Optimizer& optimizer,
                                  const NamedTensors& parameters, const MasterWeights& masters);

class OptimizerGroups {
 public:
  explicit OptimizerGroups(torch::optim::Optimizer& optimizer);

  bool Contains(const at::Tensor& tensor) const {
    return all_.contains(tensor.unsafeGetTensorImpl());
  }

  // Fails if the optimizer has gained, lost or replaced a group or a tensor.
  absl::Status CheckUnchanged() const;

  // Sets the first group's learning rate. Each other group keeps its original ratio to that rate.
  void SetLearningRate(double rate) const;

 private:
  torch::optim::Optimizer& optimizer_;
  std::vector<std::vector<at::Tensor>> tensors_;                          // By group.
  std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> options_;  // By group.
  std::unordered_set<const void*> all_;
};

}  // namespace convoy
