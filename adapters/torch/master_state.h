#pragma once

#include <string>
#include <vector>

#include "convoy/session_manager/job.h"
#include "convoy/torch/master_weights.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Keeps a model's parameters and their masters in step, and saves the masters.
class MasterState final : public State {
 public:
  // `parameters` has no tensor twice.
  MasterState(const NamedTensors& parameters, const MasterWeights& masters);

  bool empty() const { return pairs_.empty(); }

  // What the optimizer steps: each parameter's master, or else the parameter.
  const NamedTensors& optimized() const { return optimized_; }

  // Shrinks each master to this rank's slice, once. RoundIntoParameters cannot use those.
  void KeepOwnSlices(const Job& job);

  void TakeGradients() const;
  void DropGradients() const;
  void RoundIntoParameters() const;

  absl::Status Save(StateWriter& writer) const override;
  // After the parameters have been restored.
  absl::Status Restore(StateReader& reader) override;

 private:
  struct Pair {
    std::string name;
    at::Tensor parameter;
    at::Tensor master;
  };

  std::vector<Pair> pairs_;
  NamedTensors optimized_;
  const Job* sliced_for_ = nullptr;
};

}  // namespace convoy
