// An optimizer in the checkpoint.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "adapters/torch/state/group_options.h"
#include "convoy/torch/data_parallel.h"

namespace convoy {

// Saves the options of each group and the state of each parameter, for libtorch's optimizers and
// their subclasses, and then whatever the user's own State has.
class OptimizerState final : public State {
 public:
  // `parameters` are as the optimizer has them, with no tensor twice. `moments` saves the
  // parameters' states in the optimizer's place, unless it is null. Fails for an optimizer that may
  // have state which nothing would save.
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
  const OptimizerKind* stock_ = nullptr;  // Null unless it is or derives from one of libtorch's.
  std::optional<GroupOptions> options_;   // Nothing if convoy can read none of them.
  std::shared_ptr<State> moments_;
  std::shared_ptr<State> own_;  // The user's, or null.
};

}  // namespace convoy
