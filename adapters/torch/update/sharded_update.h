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

// Does what a stock optimizer's step() would, with each rank on its own slice of each parameter.
// The optimizer only supplies its groups and their options.
class ShardedUpdate {
 public:
  // `parameters` has no tensor twice, and `optimized` has each one's master, or else itself.
  // Both must outlive the result.
  static absl::StatusOr<ShardedUpdate> Create(Job& job, torch::optim::Optimizer& optimizer,
                                              const NamedTensors& parameters,
                                              const NamedTensors& optimized,
                                              std::optional<double> max_norm);

  std::shared_ptr<State> moments() const { return slices_; }

  // Every rank calls it. It reads the own slice of each master's gradient, or if that has none, of
  // the parameter's. Afterwards all ranks have the new weights.
  absl::Status Run(Step& step);

 private:
  // What a step holds of one parameter.
  struct Staged {
    at::Tensor weights;  // Contiguous: the parameter, or a copy. Undefined if it is not updated.
    at::Tensor converted;
    std::optional<Memory> gradient;  // The own slice, in the dtype that is optimized.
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
  std::unordered_map<const void*, size_t> index_of_;  // By an optimized tensor's address.
  std::shared_ptr<SliceOptimizer> slices_;
  std::optional<GradientClip> clip_;
  std::vector<Staged> staged_;
  std::vector<Memory> updated_;
};

}  // namespace convoy
