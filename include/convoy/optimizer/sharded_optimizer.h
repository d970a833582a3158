// A data-parallel optimizer for raw buffers, on the host or a GPU. With libtorch, set
// DataParallelOptions::shard_optimizer instead.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/collectives/gradient_sync.h"
#include "convoy/optimizer/loss_scale.h"
#include "convoy/session_manager/scaffold.h"

namespace convoy {

// The hyperparameters of stochastic gradient descent. The update matches PyTorch's SGD within
// rounding.
struct SgdRule {
  double learning_rate = 0.01;  // The initial rate. See ShardedOptimizer::SetLearningRate.
  double momentum = 0;          // The momentum factor. 0 turns momentum off.
  double dampening = 0;         // Each gradient enters the momentum scaled by 1 - dampening.
  double weight_decay = 0;      // The L2 penalty's coefficient. 0 turns weight decay off.
  bool nesterov = false;        // Whether to use Nesterov momentum.
};

// The hyperparameters of Adam and AdamW. The update matches PyTorch's within rounding.
struct AdamRule {
  double learning_rate = 0.001;  // The initial rate. See ShardedOptimizer::SetLearningRate.
  double beta1 = 0.9;            // The decay of the gradient's moving average.
  double beta2 = 0.999;          // The decay of the squared gradient's moving average.
  double epsilon = 1e-8;         // A small term that keeps the update's denominator above 0.
  double weight_decay = 0;       // The strength of the weight decay. 0 turns it off.
  bool decoupled_decay = false;  // Whether to decay the weights directly, as AdamW does.
  bool amsgrad = false;          // Whether to use the AMSGrad variant.
};

// An optimization algorithm with its hyperparameters.
using UpdateRule = std::variant<SgdRule, AdamRule>;

// Options of ShardedOptimizer::Create. They must be the same on every rank.
struct ShardedOptimizerOptions {
  // The name under which checkpoints hold the weights.
  std::string model_name = "model";
  // The name under which checkpoints hold the optimizer's moments.
  std::string optimizer_name = "optimizer";
  // The algorithm and its hyperparameters, which checkpoints do not hold. Defaults to plain SGD.
  UpdateRule rule;
  // If set, the gradients are clipped to this joint L2 norm. Their norm before clipping is logged
  // as the metric "gradient_norm".
  std::optional<double> max_gradient_norm;
  // How the gradients are bucketed and sent.
  GradientSyncOptions sync;
  // If set, the loss is scaled dynamically. See ShardedOptimizer::loss_scale.
  std::optional<LossScaleOptions> loss_scale;
  // Whether a save copies the weights during the next step, as it does the moments. Set it if only
  // Update writes them, or if the program calls Job::AwaitLentTensors before it does.
  bool lend_weights = false;
};

// Averages gradients and updates weights, with the optimizer's state sharded over the ranks. Each
// rank receives the mean of one slice of each gradient, keeps the moments of that slice alone,
// updates the slice's weights, and sends them to all ranks. Ranks start from the chief's weights.
// Checkpoints hold whole tensors, so a run can resume on any number of ranks.
//
// Every rank makes the same calls, inside a training op. The methods throw their errors, and the
// session catches them. On a GPU they only queue work. The moments of 16-bit weights have 32 bits.
// Copies of this object are cheap, and share one optimizer.
class ShardedOptimizer {
 public:
  // One tensor of weights, and its gradient. The two views must have the same shape, floating-point
  // type and stream, and their memory must outlive the scaffold's sessions. All parameters must be
  // in host memory, or all on the GPU.
  struct Parameter {
    std::string name;     // The parameter's name in checkpoints and error messages.
    TensorView weights;   // The weights, which Update changes in place.
    TensorView gradient;  // Where the backward pass writes this rank's gradient.
    bool decays = true;   // Whether the rule's weight decay applies.
  };

  // Creates the optimizer, and adds the weights and moments to the scaffold's state. List the
  // parameters in the order of the backward pass: last layer first.
  static absl::StatusOr<ShardedOptimizer> Create(Scaffold& scaffold,
                                                 std::vector<Parameter> parameters,
                                                 const ShardedOptimizerOptions& options);

  // Says that the gradient of parameter `index` is complete or, on a GPU, queued. It must be a mean
  // over Step::samples(). Averaging it begins, and its memory holds undefined values from now on.
  // The call is optional: it lets the communication overlap the rest of the backward pass.
  void SetReady(Step& step, size_t index);

  // Averages the gradients and updates the weights. Call it once every gradient is complete. If
  // they are not finite, all ranks leave the weights unchanged, and Step::gradients_finite says so.
  void Update(Step& step);

  // The factor by which the backward pass must multiply the loss, and so every gradient. It is one
  // 32-bit float on the weights' device, which Update changes in place. Without
  // ShardedOptimizerOptions::loss_scale it stays 1.
  TensorView loss_scale() const;

  // Sets the learning rate of the following updates. LearningRateHook can call it.
  void SetLearningRate(double rate);

 private:
  class Impl;
  explicit ShardedOptimizer(std::shared_ptr<Impl> impl);

  std::shared_ptr<Impl> impl_;
};

}  // namespace convoy
