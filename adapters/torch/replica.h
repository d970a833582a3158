#pragma once

#include <torch/optim/optimizer.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "adapters/torch/autograd_sync.h"
#include "adapters/torch/bad_gradient_finder.h"
#include "adapters/torch/bypass_watch.h"
#include "adapters/torch/gradient_norms.h"
#include "adapters/torch/master_state.h"
#include "adapters/torch/sharded_update.h"
#include "adapters/torch/sliced_gradients.h"
#include "adapters/torch/tensor_copies.h"
#include "adapters/torch/weight_average.h"
#include "convoy/torch/data_parallel.h"

namespace convoy {

// This rank's copy of a model: makes the updates, and saves the parameters and buffers.
class DataParallel::Replica final : public State, public StepListener {
 public:
  Replica(const Scaffold& scaffold, ModelTensors model, torch::optim::Optimizer& optimizer,
          const DataParallelOptions& options);

  // Before the first step, if at all.
  absl::Status ShardOptimizer();
  std::shared_ptr<State> moments() const { return sharded_ ? sharded_->moments() : nullptr; }

  AutogradSync& sync() { return sync_; }
  const std::shared_ptr<MasterState>& masters() const { return masters_; }
  const std::shared_ptr<WeightAverage>& average() const { return average_; }  // Or null.

  absl::Status Update(Step& step);
  at::Tensor Update(Step& step, const std::function<at::Tensor()>& closure);
  void SetLearningRate(double rate);
  void AddNormLog(std::shared_ptr<GradientNormLog> log) { norm_logs_.push_back(std::move(log)); }

  void StepBegins(Step& step) override;
  void StepEnds(bool completed) noexcept override;
  void EvaluationBegins() override;
  void EvaluationEnds() override;

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  static const AutogradSync* FindSibling(const Scaffold& scaffold);
  absl::Status CheckGroups() const;
  absl::Status UpdateSlices(Step& step, bool finite);
  void SkipUpdate(Step& step) const;
  bool HasDueGradientHooks() const;
  void RunGradientHooks(Step& step) const;
  void DropGradients();
  void PublishWeights() const;
  absl::Status FinishUpdate(bool updated);
  absl::Status ShareBuffers() const;

  Job& job_;
  const ModelTensors model_;
  const NamedTensors distinct_parameters_;
  torch::optim::Optimizer& optimizer_;
  const bool share_buffers_;
  std::vector<GradientHook> gradient_hooks_;
  const std::shared_ptr<MasterState> masters_;
  std::optional<SlicedGradients> sliced_gradients_;  // With `sharded_`.
  std::optional<ShardedUpdate> sharded_;
  AutogradSync sync_;
  BadGradientFinder bad_gradient_;
  BypassWatch bypass_watch_;
  std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> first_options_;  // By group.
  std::shared_ptr<WeightAverage> average_;
  std::vector<std::shared_ptr<GradientNormLog>> norm_logs_;
  TensorCopies buffers_before_;  // The current step.
};

}  // namespace convoy
