// The implementation behind the DataParallel handle. Start here to follow an update: Replica owns
// what is in gradients/, parts/, update/, model/ and state/, and calls them in order.
#pragma once

#include <torch/optim/optimizer.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "adapters/torch/blocks/block_gradients.h"
#include "adapters/torch/gradients/autograd_sync.h"
#include "adapters/torch/gradients/bypass_watch.h"
#include "adapters/torch/gradients/gradient_norms.h"
#include "adapters/torch/model/weight_average.h"
#include "adapters/torch/parts/parted_models.h"
#include "adapters/torch/state/model_state.h"
#include "adapters/torch/tensor_copies.h"
#include "adapters/torch/update/master_state.h"
#include "adapters/torch/update/model_check.h"
#include "adapters/torch/update/optimizer_backup.h"
#include "adapters/torch/update/optimizer_groups.h"
#include "adapters/torch/update/updater.h"
#include "convoy/torch/data_parallel.h"

namespace convoy {

// This rank's copy of a model. It performs the updates, and saves the model and any gradients that
// still wait for an update.
class DataParallel::Replica final : public State, public StepListener {
 public:
  Replica(const Scaffold& scaffold, ModelView model, torch::optim::Optimizer& optimizer,
          const DataParallelOptions& options);

  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() override { std::erase(parted_models_->models, &parted_); }

  // Creates the check and the Updater. Call it once, right after the constructor.
  absl::Status ChooseUpdater(const DataParallelOptions& options);
  std::shared_ptr<State> moments() const { return updater_->moments(); }

  // Decides who owns each parameter that this replica shares with an earlier one in the scaffold.
  // If only one of their optimizers has the parameter, the other replica leaves its gradient alone.
  // Call it once, before the replica is added to the scaffold.
  absl::Status DivideParameters(const Scaffold& scaffold);

  // Returns null unless the model has sharded blocks.
  BlockGradients* blocks() const { return blocks_.get(); }
  AutogradSync& sync() { return sync_; }
  ModelCheck& check() { return *check_; }
  const std::shared_ptr<ModelState>& model_state() const { return model_state_; }
  const std::shared_ptr<MasterState>& masters() const { return masters_; }
  // Returns null if the model has no weight average.
  const std::shared_ptr<WeightAverage>& average() const { return average_; }

  PartedModels& parted() { return *parted_models_; }
  PartLoop Parts(Step& step, Sampler* sampler) {
    return MakePartLoop(*parted_models_, parted_, step, sampler);
  }

  absl::Status Update(Step& step);
  at::Tensor Update(Step& step, const std::function<at::Tensor()>& closure);
  absl::Status AwaitUpdate() { return updater_->Settle(); }
  void SetLearningRate(double rate);
  std::shared_ptr<GradientNormLog> AddNormLog(Every every);

  void TrainingBegins() override { ThrowIfFailed(groups_.CheckUnchanged()); }
  void SessionBegins(int64_t global_step) override;
  void SessionEnds() override;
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
  absl::StatusOr<GradientCheck::Known> CollectGradients();
  bool NeedsVerdictOnHost(const Step& step) const;
  absl::Status ShowGradients(Step& step, double factor) const;
  bool HasDueGradientHooks() const;
  void DropGradients();
  absl::Status FinishUpdate(bool updated);
  absl::Status ShareBuffers() const;

  Job& job_;
  const std::string name_;
  const std::shared_ptr<const ModelView> model_;
  const std::shared_ptr<ModelState> model_state_;
  // The parameters, with tied weights listed once. A parameter that another replica owns is
  // replaced by an alias that requires no gradient, and one of a sharded block by its slice.
  NamedTensors distinct_parameters_;
  bool has_disowned_ = false;
  torch::optim::Optimizer& optimizer_;
  const OptimizerGroups groups_;
  const bool share_buffers_;
  std::vector<GradientHook> gradient_hooks_;
  const std::shared_ptr<MasterState> masters_;
  std::unique_ptr<ModelCheck> check_;
  std::unique_ptr<Updater> updater_;
  AutogradSync sync_;
  std::unique_ptr<BlockGradients> blocks_;
  PartedModel parted_;
  const std::shared_ptr<PartedModels> parted_models_;  // All replicas of a scaffold share it.
  BypassWatch bypass_watch_;
  OptimizerBackup backup_;
  std::shared_ptr<WeightAverage> average_;
  bool average_is_due_ = false;
  std::vector<std::shared_ptr<GradientNormLog>> norm_logs_;
  // The names of the models that log gradient norms. All replicas of a scaffold share this list.
  std::shared_ptr<std::vector<std::string>> models_with_norm_logs_;
  TensorCopies buffers_before_;  // The model's buffers as they were when the current step began.
};

}  // namespace convoy
