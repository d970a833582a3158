// The optimizer step of a sharded DataParallel, in which each rank updates only its own slices.
#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "adapters/torch/update/master_state.h"
#include "optimizer/internal/gradient_clip.h"
#include "optimizer/internal/slice_optimizer.h"

namespace convoy {

// Computes what step() of libtorch's SGD, Adam or AdamW would, with each rank updating its own
// slice of each parameter. The optimizer only supplies its parameter groups and their
// hyperparameters.
class ShardedUpdate {
 public:
  // `parameters` must list no tensor twice. `optimized` holds each parameter's master, or the
  // parameter if it has none. Both must outlive the result.
  static absl::StatusOr<ShardedUpdate> Create(Job& job, torch::optim::Optimizer& optimizer,
                                              const NamedTensors& parameters,
                                              const NamedTensors& optimized,
                                              std::optional<double> max_norm);

  std::shared_ptr<State> moments() const { return slices_; }

  // Every rank must call it. It reads this rank's slice of each master's gradient, or of the
  // parameter's gradient if the master has none. Afterwards all ranks have the new weights.
  absl::Status Run(Step& step);

 private:
  // The tensors that Run holds for one parameter.
  struct Staged {
    // The parameter, or a contiguous copy of it. Undefined if the parameter is not updated.
    at::Tensor weights;
    at::Tensor converted;
    std::optional<Memory> gradient;  // This rank's slice, in the optimized tensor's dtype.
  };

  ShardedUpdate(Job& job, torch::optim::Optimizer& optimizer, const NamedTensors& parameters,
                const NamedTensors& optimized);

  absl::Status ForEachOptimized(const auto& visit) const;
  Memory OwnSlice(const at::Tensor& whole) const;
  bool HasMaster(size_t index) const;
  void StageGradient(size_t index);
  absl::Status Clip(Step& step);
  absl::Status ShareWeights();

  Job* job_;
  torch::optim::Optimizer* optimizer_;
  std::span<const NamedTensors::value_type> parameters_;
  std::span<const NamedTensors::value_type> optimized_;
  // Maps an optimized tensor's address to its index.
  std::unordered_map<const void*, size_t> index_of_;
  std::shared_ptr<SliceOptimizer> slices_;
  std::optional<GradientClip> clip_;
  std::vector<Staged> staged_;
  std::vector<Memory> updated_;
};

}  // namespace convoy
