// The part of DataParallel's update that depends on where the optimizer's state lives.
//
// Every update follows one plan, in DataParallel::Replica::Update: finish averaging the gradients,
// Prepare them, run the gradient hooks, Apply them, and publish the new weights. To train in
// another way, implement this interface and choose it in Replica::ChooseUpdater.
#pragma once

#include <torch/optim/optimizer.h>

#include <functional>
#include <memory>
#include <vector>

#include "adapters/torch/gradients/autograd_sync.h"
#include "adapters/torch/update/master_state.h"
#include "convoy/torch/data_parallel.h"

namespace convoy {

// The objects that an Updater works on. All of them must outlive the updater.
struct UpdatedModel {
  Job& job;
  const NamedTensors& parameters;  // Tied weights are listed once.
  MasterState& masters;
  torch::optim::Optimizer& optimizer;
  AutogradSync& sync;
};

// Every rank must make the same calls, on the thread that runs the steps.
class Updater {
 public:
  virtual ~Updater() = default;

  // Whether the optimizer's own step() does the work, on whole tensors. Only then can it take a
  // closure, or share a parameter with another optimizer.
  virtual bool steps_the_optimizer() const = 0;
  // Returns the optimizer's moments if the updater holds them itself, and null otherwise.
  virtual std::shared_ptr<State> moments() const { return nullptr; }

  virtual void StepBegins() {}
  // Puts the averaged gradients where Apply reads them, and returns whether they are finite.
  // `finite` is what the averaging has found. If `hooks_are_due`, or the result is false, every
  // rank gets the whole of each gradient.
  virtual absl::StatusOr<bool> Prepare(Step& step, bool finite, bool hooks_are_due) = 0;
  virtual absl::Status Apply(Step& step) = 0;

  // These methods handle averaged or accumulated gradients that no update has used yet.
  virtual void DropGradients() {}
  virtual void SaveGradients(StateWriter& writer) const = 0;
  virtual void RestoreAveragedGradient(size_t index, const at::Tensor& whole) = 0;
};

// Returns an updater with which every rank steps the user's optimizer on whole gradients.
std::unique_ptr<Updater> MakeWholeUpdater(const UpdatedModel& model);

// Returns an updater with which each rank updates its own slice of each parameter, and holds only
// that slice of the moments. If ClipGradientNorm is the only entry of `hooks`, the updater does the
// clipping itself and removes the hook.
absl::StatusOr<std::unique_ptr<Updater>> MakeShardedUpdater(const UpdatedModel& model,
                                                            std::vector<GradientHook>& hooks);

}  // namespace convoy
