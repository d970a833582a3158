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
#include "convoy/session_manager/scaffold.h"

namespace convoy {

// These two compute what PyTorch's optimizers do, within rounding.
struct SgdRule {
  double learning_rate = 0.01;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct AdamRule {
  double learning_rate = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled_decay = false;  // Makes it AdamW.
  bool amsgrad = false;
};

using UpdateRule = std::variant<SgdRule, AdamRule>;

// The same on every rank.
struct ShardedOptimizerOptions {
  // In the checkpoint, which has the weights and the moments, but not the rule.
  std::string model_name = "model";
  std::string optimizer_name = "optimizer";
  UpdateRule rule;
  // Scales the gradients down so that their joint L2 norm is at most this, and logs the norm that
  // they had as the metric "gradient_norm".
  std::optional<double> max_gradient_norm;
  GradientSyncOptions sync;
};

// Each rank receives the mean of one slice of each gradient, keeps the moments of that slice alone,
// updates it, and sends it to all. A checkpoint has whole tensors, so it fits any number of ranks.
// Ranks start from the chief's weights.
//
// Every rank makes the same calls, in a training op. They throw their errors, and the session
// catches them. On a GPU they only queue work, unless a guard has asked to check the gradients.
// Cheap to copy.
class ShardedOptimizer {
 public:
  // Both views are of one spec, of floats, and on one stream. They must outlive the scaffold's
  // sessions. All parameters are the host's, or all on the GPU.
  struct Parameter {
    std::string name;
    TensorView weights;
    TensorView gradient;
    bool decays = true;  // Whether the rule's weight decay applies.
  };

  // List the parameters in the order of the backward pass: last layer first.
  static absl::StatusOr<ShardedOptimizer> Create(Scaffold& scaffold,
                                                 std::vector<Parameter> parameters,
                                                 const ShardedOptimizerOptions& options);

  // The parameter's gradient, a mean over Step::samples(), is complete, or on a GPU queued. It
  // starts its journey, and holds no defined values from now on. Calling it is optional: it lets
  // that journey overlap the rest of the backward pass.
  void SetReady(Step& step, size_t index);

  // Once every gradient is ready. If they are not finite, all ranks leave the weights as they are,
  // and mark the step.
  void Update(Step& step);

  void SetLearningRate(double rate);

 private:
  class Impl;
  explicit ShardedOptimizer(std::shared_ptr<Impl> impl);

  std::shared_ptr<Impl> impl_;
};

}  // namespace convoy
