// The training state of master weights: float32 copies of the parameters, which the optimizer
// updates in their place. It is implemented in master_weights.cc.
#pragma once

#include <string>
#include <vector>

#include "convoy/session_manager/job.h"
#include "convoy/session_manager/step.h"
#include "convoy/torch/master_weights.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Keeps a model's parameters and their masters consistent, and saves the masters.
class MasterState final : public State, public StepListener {
 public:
  // `parameters` must list no tensor twice.
  MasterState(const NamedTensors& parameters, const MasterWeights& masters);

  bool empty() const { return pairs_.empty(); }

  // The tensors that the optimizer updates: each parameter's master, or the parameter if it has
  // none.
  const NamedTensors& optimized() const { return optimized_; }

  // Leaves a parameter to another optimizer. `stand_in` takes its place in optimized().
  void Disown(size_t index, const at::Tensor& stand_in);

  // Shrinks each master to this rank's slice. Only the first call has an effect.
  void KeepOwnSlices(const Job& job);

  // Gives each master its parameter's gradient, converted to float32.
  void TakeGradients() const;
  void DropGradients() const;
  // Copies into the masters any weights that the program has written to. Call it before an update.
  void FollowChangedWeights();
  // Call one of these after an update. The first rounds whole masters into the parameters, and the
  // second says that the update has done that.
  void RoundIntoParameters();
  void NoteRounded();

  // Copies the weights into the masters of a fresh run. A warm start or an init_fn sets only the
  // weights, and the first update would otherwise undo that.
  void SessionBegins(int64_t global_step) override;

  absl::Status Save(StateWriter& writer) const override;
  // Must run after the parameters have been restored.
  absl::Status Restore(StateReader& reader) override;

 private:
  struct Pair {
    std::string name;
    at::Tensor parameter;
    at::Tensor master;
    // The parameter's version when it was last known to equal the rounded master.
    int64_t version = 0;
  };

  // Returns the master's values, except that an element whose weight differs from the rounded
  // master takes the weight's value.
  at::Tensor Reconciled(const Pair& pair) const;

  std::vector<Pair> pairs_;
  NamedTensors optimized_;
  const Job* sliced_for_ = nullptr;
};

}  // namespace convoy
