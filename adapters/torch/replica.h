#pragma once

#include <torch/optim/optimizer.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "adapters/torch/gradients/autograd_sync.h"
#include "adapters/torch/gradients/bad_gradient_finder.h"
#include "adapters/torch/gradients/bypass_watch.h"
#include "adapters/torch/gradients/gradient_norms.h"
#include "adapters/torch/model/weight_average.h"
#include "adapters/torch/state/model_state.h"
#include "adapters/torch/tensor_copies.h"
#include "adapters/torch/update/master_state.h"
#include "adapters/torch/update/optimizer_backup.h"
#include "adapters/torch/update/optimizer_groups.h"
#include "adapters/torch/update/updater.h"
#include "convoy/torch/data_parallel.h"

namespace convoy {

// This rank's copy of a model: makes the updates, and saves the model and its gradients.
class DataParallel::Replica final : public State, public StepListener {
 public:
  Replica(const Scaffold& scaffold, ModelView model, torch::optim::Optimizer& optimizer,
          const DataParallelOptions& options);

  // Call it once, right after the constructor.
  absl::Status ChooseUpdater(const DataParallelOptions& options);
  std::shared_ptr<State> moments() const { return updater_->moments(); }

  // Once, before it is added to the scaffold. Where it and an earlier replica both have a
  // parameter, but only one's optimizer has it, the other leaves its gradient alone.
  absl::Status DivideParameters(const Scaffold& scaffold);

  AutogradSync& sync() { return sync_; }
  const std::shared_ptr<ModelState>& model_state() const { return model_state_; }
  const std::shared_ptr<MasterState>& masters() const { return masters_; }
  const std::shared_ptr<WeightAverage>& average() const { return average_; }  // Or null.

  absl::Status Update(Step& step);
  at::Tensor Update(Step& step, const std::function<at::Tensor()>& closure);
  void SetLearningRate(double rate);
  std::shared_ptr<GradientNormLog> AddNormLog(Every every);

  void TrainingBegins() override { ThrowIfFailed(groups_.CheckUnchanged()); }
  void SessionBegins(int64_t global_step) override;
  void StepBegins(Step& step) override;
  void OpsEnd(Step& step) override;
  void StepEnds(bool completed) noexcept override;
  void EvaluationBegins() override;
  void EvaluationEnds() override;
  void HookBegins(uint64_t /*key*/) override { sync_.BeginHook(); }
  void HooksEnd() override { sync_.EndHooks(); }

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  static std::vector<Replica*> ReplicasOf(const Scaffold& scaffold);
  bool Optimizes(size_t index) const;
  void Disown(size_t index);
  void SkipUpdate(Step& step) const;
  bool HasDueGradientHooks() const;
  void RunGradientHooks(Step& step) const;
  void DropGradients();
  void PublishWeights() const;
  absl::Status FinishUpdate(bool updated);
  absl::Status ShareBuffers() const;

  Job& job_;
  const std::string name_;
  const std::shared_ptr<const ModelView> model_;
  const std::shared_ptr<ModelState> model_state_;
  // With no tensor twice. One that is left to a sibling is replaced by a frozen alias.
  NamedTensors distinct_parameters_;
  bool has_disowned_ = false;
  torch::optim::Optimizer& optimizer_;
  const OptimizerGroups groups_;
  const bool share_buffers_;
  std::vector<GradientHook> gradient_hooks_;
  const std::shared_ptr<MasterState> masters_;
  std::unique_ptr<Updater> updater_;
  AutogradSync sync_;
  BadGradientFinder bad_gradient_;
  BypassWatch bypass_watch_;
  OptimizerBackup backup_;
  std::shared_ptr<WeightAverage> average_;
  bool average_is_due_ = false;
  std::vector<std::shared_ptr<GradientNormLog>> norm_logs_;
  std::shared_ptr<std::vector<std::string>> models_with_norm_logs_;  // In the whole scaffold.
  TensorCopies buffers_before_;                                      // The current step.
};

}  // namespace convoy
