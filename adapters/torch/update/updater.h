// The part of DataParallel's update that depends on the optimizer, and on where its state lives.
//
// Every update follows one plan, in DataParallel::Replica::Update: finish averaging the gradients,
// check them, show them to the gradient hooks, and Apply them. To train in another way, implement
// this interface and choose it in Replica::ChooseUpdater.
#pragma once

#include <cstddef>
#include <memory>

#include "adapters/torch/gradients/autograd_sync.h"
#include "adapters/torch/update/master_state.h"
#include "convoy/torch/data_parallel.h"
#include "optimizer/internal/gradient_check.h"

namespace convoy {

class BlockGradients;

// The objects that an Updater works on. All of them must outlive the updater.
struct UpdatedModel {
  Job& job;
  const NamedTensors& parameters;  // Tied weights are listed once.
  MasterState& masters;
  torch::optim::Optimizer& optimizer;
  AutogradSync& sync;
  std::shared_ptr<Kernels> kernels;
  std::shared_ptr<const GradientCheck> check;
  // If the model has sharded blocks, `parameters` has the slices of theirs. Otherwise this is null.
  BlockGradients* blocks = nullptr;
};

// Every rank must make the same calls, on the thread that runs the steps.
class Updater {
 public:
  virtual ~Updater() = default;

  // Whether the optimizer holds its own state, for whole tensors. Only then can it take a closure,
  // or share a parameter with another optimizer.
  virtual bool steps_whole_tensors() const = 0;
  // Whether Apply reads the check's verdict on the device, and so skips, unscales and clips by
  // itself. Otherwise the host must wait for the verdict and act on it.
  virtual bool obeys_verdict() const = 0;
  // Returns the optimizer's moments if the updater holds them itself, and null otherwise.
  virtual std::shared_ptr<State> moments() const { return nullptr; }

  virtual void StepBegins() {}
  // Puts the averaged gradients into the parameters' grad(). Returns whether they hold values that
  // the averaging has not checked.
  virtual absl::StatusOr<bool> CollectGradients() { return false; }
  // Returns the part of a gradient that this rank has the mean of.
  virtual Memory OwnPartOf(size_t /*index*/, const Memory& gradient) const { return gradient; }
  // Gives every rank the whole of each gradient, in the grad() of the tensors that are optimized.
  virtual absl::Status ShowGradients() = 0;
  // Updates the masters and the parameters. `unscales` is false if the gradients no longer carry
  // the loss scale.
  virtual absl::Status Apply(bool unscales) = 0;

  // Apply may leave work for later. Settle finishes it, so that the weights and the optimizer's
  // state are up to date, and Forget drops it before a restore.
  virtual absl::Status Settle() { return absl::OkStatus(); }
  virtual void Forget() {}

  // These methods handle averaged or accumulated gradients that no update has used yet.
  virtual void DropGradients() {}
  virtual void SaveGradients(StateWriter& writer) const = 0;
  virtual void RestoreAveragedGradient(size_t index, const at::Tensor& whole) = 0;
};

// Returns an updater with which every rank calls the optimizer's own step() on whole gradients.
std::unique_ptr<Updater> MakeSteppingUpdater(const UpdatedModel& model);

// Returns an updater with which every rank computes what that step() would, in a few fused kernels.
// The optimizer must be one for which CanFuse holds.
std::unique_ptr<Updater> MakeFusedUpdater(const UpdatedModel& model);

// Returns an updater with which each rank updates its own slice of each parameter, and holds only
// that slice of the moments.
absl::StatusOr<std::unique_ptr<Updater>> MakeShardedUpdater(const UpdatedModel& model,
                                                            const DataParallelOptions& options);

}  // namespace convoy
