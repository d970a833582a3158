// Reads libtorch's SGD, Adam and AdamW as rules for convoy's fused kernels.
#pragma once

#include <torch/optim/optimizer.h>

#include <cstddef>
#include <unordered_map>

#include "absl/functional/function_ref.h"
#include "convoy/optimizer/sharded_optimizer.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Whether the optimizer is exactly one of those three. A subclass is not, because its own step()
// must be called.
bool CanFuse(const torch::optim::Optimizer& optimizer);

UpdateRule RuleOf(const torch::optim::OptimizerOptions& options);

// The tensors in an optimizer's groups, each with the rule that its group has now.
class OptimizedTensors {
 public:
  // `optimized` must include every tensor of the optimizer, which must outlive this object.
  OptimizedTensors(const torch::optim::Optimizer& optimizer, const NamedTensors& optimized);

  // Passes each tensor's index in `optimized`. Like step(), it visits a tensor twice if the
  // optimizer lists it twice.
  absl::Status ForEach(absl::FunctionRef<absl::Status(size_t, const UpdateRule&)> visit) const;

 private:
  const torch::optim::Optimizer& optimizer_;
  std::unordered_map<const void*, size_t> index_of_;
};

}  // namespace convoy
