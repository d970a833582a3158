// Saves an optimizer to a checkpoint and restores it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "adapters/torch/state/group_options.h"
#include "convoy/torch/data_parallel.h"

namespace convoy {

// For libtorch's optimizers and their subclasses, this saves the options of each group and the
// state of each parameter. It then saves the user's own State, if there is one.
class OptimizerState final : public State {
 public:
  // `parameters` names the tensors that the optimizer updates, each one once. If `moments` is not
  // null, it saves the per-parameter state in place of the optimizer. Fails if the optimizer may
  // have state that nothing would save.
  static absl::StatusOr<std::shared_ptr<OptimizerState>> Create(Job& job,
                                                                torch::optim::Optimizer& optimizer,
                                                                NamedTensors parameters,
                                                                std::shared_ptr<State> moments,
                                                                const DataParallelOptions& options);
  static void AddTo(Scaffold& scaffold, const std::shared_ptr<OptimizerState>& state);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  OptimizerState(Job& job, torch::optim::Optimizer& optimizer) : job_(job), optimizer_(optimizer) {}

  absl::Status RestoreStock(StateReader& reader, const std::string& prefix);

  Job& job_;
  torch::optim::Optimizer& optimizer_;
  std::string name_;
  NamedTensors parameters_;
  // Null unless the optimizer is one of libtorch's, or derives from one.
  const OptimizerKind* stock_ = nullptr;
  // Empty if convoy cannot read any of the optimizer's options.
  std::optional<GroupOptions> options_;
  std::shared_ptr<State> moments_;
  std::shared_ptr<State> own_;  // The user's own State for the optimizer, or null.
};

}  // namespace convoy
