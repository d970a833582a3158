// Data-parallel training of a libtorch model, on the CPU or on a GPU for each rank.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convoy/collectives/gradient_sync.h"
#include "convoy/monitored/trigger.h"
#include "convoy/session_manager/scaffold.h"
#include "convoy/torch/device.h"
#include "convoy/torch/gradient_hooks.h"
#include "convoy/torch/master_weights.h"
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

struct ModelView;

// A model, as its tensors under the names that PyTorch's state_dict gives them.
struct ModelTensors {
  NamedTensors parameters;
  NamedTensors buffers;
  // Called with true before an evaluation, and with false after it, to switch the model's mode.
  // Without it, convoy switches libtorch's dropout and batch-norm ops themselves.
  std::function<void(bool)> set_evaluating;
};

struct DataParallelOptions {
  // In the checkpoint. A second model needs two names of its own.
  std::string model_name = "model";
  std::string optimizer_name = "optimizer";
  // Saves the members of an optimizer of your own, or those that a subclass adds to one of
  // libtorch's: see StateOf. Such an optimizer is refused without it, unless it is a State itself.
  // convoy saves what it inherits from libtorch's, or else its groups' learning rates.
  std::shared_ptr<State> optimizer_state;
  // By default a resume treats a learning rate like the optimizer's other options: if the program
  // gives another than it did, that wins, and otherwise the saved one does, as a schedule needs.
  // With true the saved one always wins, and with false the program's.
  std::optional<bool> restore_learning_rate;
  // Whether Update gives every rank the chief's buffers, such as batch-norm statistics. If not,
  // each rank keeps and saves its own.
  bool share_buffers = true;
  GradientSyncOptions sync;
  // For SGD, Adam and AdamW: each rank keeps the moments and masters of one slice of each
  // parameter, and updates only that, in one pass. Checkpoints are the same either way. The
  // optimizer's state() stays empty. After `backward()`, a parameter's grad() reads as NaN and may
  // only be zeroed: use gradient hooks. Any but a lone ClipGradientNorm costs an all-gather.
  bool shard_optimizer = false;

  // Update calls them in this order.
  std::vector<GradientHook> gradient_hooks;
  // If above 0, and below 1: Update keeps a moving average of the parameters with this decay. It is
  // saved as MODEL_average, and evaluations and SaveWeights use it in their place. It may join or
  // leave a run.
  double average_decay = 0;
  // Checks this rank's gradients before they are averaged, so that the NaN guard can name the rank
  // even where every loss is finite. It costs a pass over them, and on a GPU a wait for each.
  bool check_own_gradients = false;
  // Where the optimizer's tensors came from, if it has masters in place of the parameters. They are
  // saved as MODEL_masters.
  MasterWeights masters;
};

// Puts a model, its optimizer and libtorch's random numbers into the checkpoint, and keeps the
// model the same on all ranks. Ranks start from the chief's weights, and are refused if their
// models differ.
//
// Inside a step, `backward()` averages the gradients over the ranks as it goes, weighted by
// Step::samples(), and has finished when it returns. Each rank calls it equally often before an
// Update, except that a rank may skip a single call. Outside a step it stays local, and the
// gradients that a hook makes are dropped when the hook returns.
//
// A scaffold may have several, for several models or for several optimizers of one model. Gradients
// that one model's loss leaves in another, as a generator's does in its critic, do not enter that
// one's next update.
//
// The parameters are all on the CPU, or all on the GPU of ChooseTorchDevice. There nothing waits
// for the GPU, except to check the gradients, which is done only in steps that a guard has asked
// for.
//
// An evaluation runs in evaluation mode and without gradients. Afterwards the mode, the buffers and
// the random numbers are as they were. Autocast's cache is cleared whenever the weights change.
//
// Create also sets libtorch's threads to Job::compute_threads(), gives each worker a random seed of
// its own, and tells malloc to keep freed memory for the next step. The model and the optimizer
// must outlive the scaffold's sessions. A change to which tensors or groups they have is refused,
// but between steps all ranks may freeze or unfreeze a parameter. Cheap to copy, and for the thread
// that makes the steps.
class DataParallel {
 public:
  static absl::StatusOr<DataParallel> Create(Scaffold& scaffold, ModelTensors model,
                                             torch::optim::Optimizer& optimizer,
                                             const DataParallelOptions& options = {});
  static absl::StatusOr<DataParallel> Create(Scaffold& scaffold, torch::nn::Module& model,
                                             torch::optim::Optimizer& optimizer,
                                             const DataParallelOptions& options = {});
  // Also saves the script's mutable attributes, as MODEL_attributes, and turns off TorchScript's
  // graph optimizer on this thread, for an exact resume. Call it before the first forward pass.
  static absl::StatusOr<DataParallel> Create(Scaffold& scaffold, torch::jit::Module& model,
                                             torch::optim::Optimizer& optimizer,
                                             const DataParallelOptions& options = {});

  // Like `loss.backward()`, but only adds to this rank's gradients. The next `backward()` or Update
  // averages the sum, which saves the traffic for all micro-batches but the last. Divide each loss
  // by the number of micro-batches, as in plain libtorch. If they differ in size, also call
  // Step::set_samples before each, and the update is that of the mean over all their samples.
  void Accumulate(const at::Tensor& loss);

  // Steps the optimizer, and drops the gradients. If they are not finite, all ranks skip the
  // optimizer, put back the shared buffers, and mark the step. For use in an op: it throws its
  // errors, and the session catches them.
  void Update(Step& step);

  // For LBFGS. `closure` computes the loss and calls backward(); the optimizer sees the ranks'
  // mean. Returns the first such mean. If any gradient is not finite, the whole update is undone,
  // and the step is marked.
  at::Tensor Update(Step& step, const std::function<at::Tensor()>& closure);

  // Of the optimizer's first group. The others keep the ratio to it that they had in Create.
  void SetLearningRate(double rate);

  // A hook that, when due, logs the L2 norm of each averaged gradient as "gradient_norms/NAME", as
  // it is before the gradient hooks. A second model's are "gradient_norms/MODEL/NAME".
  std::shared_ptr<Hook> GradientNormsHook(Every every);

 private:
  class Replica;
  explicit DataParallel(std::shared_ptr<Replica> replica);

  static absl::StatusOr<DataParallel> Assemble(Scaffold& scaffold, ModelView model,
                                               torch::optim::Optimizer& optimizer,
                                               const DataParallelOptions& options);

  std::shared_ptr<Replica> replica_;
};

// Puts a schedule's step count into the checkpoint. The learning rates are saved with the
// optimizer. The scheduler must outlive the scaffold's sessions.
void AddScheduler(Scaffold& scaffold, torch::optim::LRScheduler& scheduler,
                  std::string name = "scheduler");
// Likewise for its best metric and its counts. Step it with a value that all ranks share.
void AddScheduler(Scaffold& scaffold, torch::optim::ReduceLROnPlateauScheduler& scheduler,
                  std::string name = "scheduler");

}  // namespace convoy
