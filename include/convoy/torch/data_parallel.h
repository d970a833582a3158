// Data-parallel training of a libtorch model, on the CPU or with one GPU for each rank.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convoy/collectives/gradient_sync.h"
#include "convoy/monitored/trigger.h"
#include "convoy/optimizer/loss_scale.h"
#include "convoy/session_manager/scaffold.h"
#include "convoy/torch/device.h"
#include "convoy/torch/gradient_hooks.h"
#include "convoy/torch/master_weights.h"
#include "convoy/torch/parts.h"
#include "convoy/torch/state.h"
#include "convoy/torch/tensors.h"

namespace torch::jit {
struct Module;
}  // namespace torch::jit

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace torch::optim {
class LRScheduler;
class Optimizer;
class ReduceLROnPlateauScheduler;
}  // namespace torch::optim

namespace convoy {

class ExportedModel;
class Sampler;
struct ModelView;

// A model that is not a libtorch module, given as its tensors.
struct ModelTensors {
  // The model's parameters, under the names that PyTorch's state_dict would give them.
  NamedTensors parameters;
  // The model's other state, such as batch-norm statistics, named in the same way.
  NamedTensors buffers;
  // Switches the model's mode: it is called with true before an evaluation, and with false after
  // it. If it is not set, convoy switches libtorch's dropout and batch-norm ops directly.
  std::function<void(bool)> set_evaluating;
};

// Options of DataParallel::Create.
struct DataParallelOptions {
  // The name under which checkpoints hold the model. A second DataParallel needs another.
  std::string model_name = "model";
  // The name under which checkpoints hold the optimizer. A second DataParallel needs another.
  std::string optimizer_name = "optimizer";
  // Saves the members of a custom optimizer, or those that a subclass adds to one of libtorch's.
  // Make it with StateOf. Such an optimizer is refused without it, unless it is itself a State.
  // convoy saves what the optimizer inherits from one of libtorch's, or else its groups' learning
  // rates.
  std::shared_ptr<State> optimizer_state;
  // Which learning rate a resumed run uses: the saved one if true, and the program's if false. By
  // default the rate is treated like the optimizer's other hyperparameters. The program's value
  // wins if it has changed since the save; otherwise the saved one does, as a schedule needs.
  std::optional<bool> restore_learning_rate;
  // Whether DataParallel::Update copies the chief's buffers, such as batch-norm statistics, to
  // every rank. If not, each rank keeps and saves its own.
  bool share_buffers = true;
  // How the gradients are bucketed and sent.
  GradientSyncOptions sync;
  // Whether to shard the optimizer's state over the ranks, which works for SGD, Adam and AdamW.
  // Each rank keeps the moments and master weights of one slice of each parameter, and updates only
  // that slice, in one pass. Checkpoints are the same either way.
  //
  // The optimizer's `state()` then stays empty. After `backward()`, a parameter's `grad()` reads as
  // NaN and may only be zeroed, so use gradient hooks to see gradients. Gradient hooks cost an
  // all-gather, unless ClipGradientNorm is the only one.
  //
  // The optimizer of a model with sharded Blocks is always sharded.
  bool shard_optimizer = false;

  // Functions that DataParallel::Update calls on the averaged gradients, in this order, before it
  // steps the optimizer. ClipGradientNorm returns one.
  std::vector<GradientHook> gradient_hooks;
  // The decay of an exponential moving average (EMA) of the parameters, such as 0.999, or 0 for
  // none. It must be below 1. Evaluations and SaveWeights use the average in place of the
  // parameters. It is saved as MODEL_average, and may be turned on or off in an existing run.
  double average_decay = 0;
  // Whether each rank checks its gradients before they are averaged, so that the NaN guard can name
  // the rank even when every loss is finite. It costs a pass over the gradients, and on a GPU a
  // wait for each.
  bool check_own_gradients = false;
  // The 32-bit master weights, if the optimizer was given those in place of the model's parameters.
  // They are saved as MODEL_masters.
  MasterWeights masters;

  // If set, the loss is scaled dynamically, as float16 needs. Pass each loss through
  // DataParallel::Scale. Gradient hooks see the gradients without the scale. The scaffold may then
  // have no other DataParallel.
  std::optional<LossScaleOptions> loss_scale;

  // With shard_optimizer, whether Update returns while the new weights are still on their way from
  // the other ranks. Each libtorch op on the thread that runs the steps then waits for the weights
  // that it uses. Call DataParallel::AwaitUpdate before anything else reads them: another thread,
  // torch::save, or a kernel of your own that takes their `data_ptr()`.
  bool overlap_gather = false;
};

// Keeps a libtorch model identical on all ranks while each trains on its share of the batch. It
// also saves the model, its optimizer and libtorch's random generators in checkpoints. Ranks start
// from the chief's weights, and fail if their models differ.
//
// Inside a step, `backward()` averages the gradients over the ranks as it computes them, weighted
// by Step::samples(), and has finished when it returns. Each rank must call it equally often before
// an Update, except that a rank may skip it where the others call it once. Outside a step,
// `backward()` is local, and the gradients that a hook computes are dropped when the hook returns.
//
// A scaffold may have several DataParallels, for several models or for several optimizers of one
// model. Gradients that one model's loss leaves in another model, as a generator's loss does in its
// critic, do not enter that model's next update.
//
// libtorch's SGD, Adam and AdamW are computed by a few fused kernels in place of their step(). The
// results match within rounding, and the moments of 16-bit weights have 32 bits.
//
// The parameters must all be on the CPU, or all on the GPU that ChooseTorchDevice returned. With
// those three optimizers, a step does not wait for the GPU. Any other optimizer, a weight average,
// or a gradient hook other than a lone ClipGradientNorm waits for the check of the gradients.
//
// An evaluation runs in evaluation mode and without gradients. Afterwards the mode, the buffers and
// the random generators are restored. Autocast's cache is cleared whenever the weights change.
//
// The model and the optimizer must outlive the scaffold's sessions. Adding, removing or replacing
// their tensors or parameter groups is an error, but between steps all ranks may freeze or unfreeze
// a parameter. Copies of this object are cheap, and share one model. Use them only on the thread
// that runs the steps.
class DataParallel {
 public:
  // Sets up the training of a model that is given as named tensors. It is otherwise the same as the
  // overload for a torch::nn::Module.
  static absl::StatusOr<DataParallel> Create(Scaffold& scaffold, ModelTensors model,
                                             torch::optim::Optimizer& optimizer,
                                             const DataParallelOptions& options = {});
  // Sets up the training of a module, and adds its state to the scaffold. Every rank calls it,
  // before it creates a session.
  //
  // It also sets libtorch's thread count to Job::compute_threads(), gives each worker its own
  // random seed, and tells malloc to keep freed memory for the next step.
  static absl::StatusOr<DataParallel> Create(Scaffold& scaffold, torch::nn::Module& model,
                                             torch::optim::Optimizer& optimizer,
                                             const DataParallelOptions& options = {});
  // Sets up the training of a TorchScript module. Call it before the first forward pass. Besides
  // what the overload for a torch::nn::Module does, it saves the script's mutable attributes as
  // MODEL_attributes, and turns off TorchScript's graph optimizer on this thread so that a resume
  // is exact.
  static absl::StatusOr<DataParallel> Create(Scaffold& scaffold, torch::jit::Module& model,
                                             torch::optim::Optimizer& optimizer,
                                             const DataParallelOptions& options = {});
  // Sets up the training of a model that Python's `convoy.export` has compiled. Checkpoints also
  // get its Hugging Face config and the names of its tied weights, for `convoy export`.
  static absl::StatusOr<DataParallel> Create(Scaffold& scaffold, const ExportedModel& model,
                                             torch::optim::Optimizer& optimizer,
                                             const DataParallelOptions& options = {});

  // Returns the loop over this rank's parts of the step's batch, which convoy/torch/parts.h shows.
  // Call Update after it, in the same step. With ScaffoldOptions::parts, every backward pass of a
  // step must be in such a loop.
  PartLoop Parts(Step& step);
  // Does the same, and takes each part's samples from `sampler`, for Part::indices.
  PartLoop Parts(Step& step, Sampler& sampler);

  // Gradient accumulation by hand: like `loss.backward()`, but only adds to this rank's gradients.
  // The next `backward()` or Update averages the sum, so only the last micro-batch causes traffic.
  //
  // Divide each loss by the number of micro-batches, as in plain libtorch. If they differ in size,
  // also call Step::set_samples before each. The update is then that of the mean over all their
  // samples.
  void Accumulate(const at::Tensor& loss);

  // Returns `loss` times the loss scale, for `backward()` or Accumulate. Return and log the loss
  // itself. Without DataParallelOptions::loss_scale, this returns `loss` as it is.
  at::Tensor Scale(const at::Tensor& loss);

  // Steps the optimizer, and clears the gradients. If they are not finite, all ranks skip the
  // optimizer, restore the shared buffers, and have Step::gradients_finite say so. Every rank calls
  // it, inside a training op. It throws its errors, and the session catches them.
  void Update(Step& step);

  // Steps an optimizer that needs a closure, such as LBFGS. `closure` computes the loss, calls
  // `backward()` and returns the loss. The optimizer sees the mean loss over the ranks, and the
  // first such mean is returned. If any gradient is not finite, the whole update is undone and
  // Step::MarkGradientsNotFinite is called.
  at::Tensor Update(Step& step, const std::function<at::Tensor()>& closure);

  // Finishes what the last Update has left for later, so that the weights and `optimizer.state()`
  // may be read by any means, such as torch::save. That is needed with
  // DataParallelOptions::overlap_gather, and for the state's step counts on a GPU. Any one rank may
  // call it. Saves and the end of a session do so by themselves. It throws its errors.
  void AwaitUpdate();

  // Sets the learning rate of the optimizer's first parameter group. The other groups' rates keep
  // the ratio to it that they had when Create was called.
  void SetLearningRate(double rate);

  // Returns a hook that logs the L2 norm of each averaged gradient as "gradient_norms/NAME" in the
  // steps that are due. The norms are taken before the gradient hooks run. A second model's are
  // logged as "gradient_norms/MODEL/NAME".
  std::shared_ptr<Hook> GradientNormsHook(Every every);

 private:
  class Replica;
  explicit DataParallel(std::shared_ptr<Replica> replica);

  static absl::StatusOr<DataParallel> Assemble(Scaffold& scaffold, ModelView model,
                                               torch::optim::Optimizer& optimizer,
                                               DataParallelOptions options);

  std::shared_ptr<Replica> replica_;
};

// Saves a learning-rate scheduler's step count in every checkpoint. The rates themselves are saved
// with the optimizer. The scheduler must outlive the scaffold's sessions.
void AddScheduler(Scaffold& scaffold, torch::optim::LRScheduler& scheduler,
                  std::string name = "scheduler");
// Saves a plateau scheduler's best metric and its counters in every checkpoint. Step it with a
// value that is the same on all ranks. The scheduler must outlive the scaffold's sessions.
void AddScheduler(Scaffold& scaffold, torch::optim::ReduceLROnPlateauScheduler& scheduler,
                  std::string name = "scheduler");

}  // namespace convoy
