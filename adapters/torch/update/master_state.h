#pragma once

#include <string>
#include <vector>

#include "convoy/session_manager/job.h"
#include "convoy/session_manager/step.h"
#include "convoy/torch/master_weights.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Keeps a model's parameters and their masters in step, and saves the masters.
class MasterState final : public State, public StepListener {
 public:
  // `parameters` has no tensor twice.
  MasterState(const NamedTensors& parameters, const MasterWeights& masters);

  bool empty() const { return pairs_.empty(); }

  // What the optimizer steps: each parameter's master, or else the parameter.
  const NamedTensors& optimized() const { return optimized_; }

  // Leaves a parameter to another optimizer. `stand_in` takes its place in optimized().
  void Disown(size_t index, const at::Tensor& stand_in);

  // Shrinks each master to this rank's slice, once.
  void KeepOwnSlices(const Job& job);

  void TakeGradients() const;
  void DropGradients() const;
  // Before an update: where the program has written to a weight, the master takes its value.
  void FollowChangedWeights();
  // After an update. With slices, the sharded update has written the weights.
  void RoundIntoParameters();

  // A warm start or an init_fn sets only the weights, and the first update would undo that.
  void SessionBegins(int64_t global_step) override;

  absl::Status Save(StateWriter& writer) const override;
  // After the parameters have been restored.
  absl::Status Restore(StateReader& reader) override;

 private:
  struct Pair {
    std::string name;
    at::Tensor parameter;
    at::Tensor master;
    int64_t version = 0;  // The parameter's, when it was last known to be the master's rounding.
  };

  // The master's values, but the weight's wherever that is not their rounding.
  at::Tensor Reconciled(const Pair& pair) const;

  std::vector<Pair> pairs_;
  NamedTensors optimized_;
  const Job* sliced_for_ = nullptr;
};

}  // namespace convoy
