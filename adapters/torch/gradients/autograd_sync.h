#pragma once

#include <torch/csrc/autograd/variable.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "adapters/torch/gradients/gradient_claims.h"
#include "adapters/torch/gradients/gradient_order.h"
#include "adapters/torch/gradients/micro_batch_weights.h"
#include "adapters/torch/gradients/sliced_gradients.h"
#include "adapters/torch/gradients/zero_watch.h"
#include "collectives/internal/bucket_sync.h"
#include "convoy/session_manager/step.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Drives a BucketSync from libtorch's backward pass.
//
// One pass may reach several models, in an order that differs by rank. So only a model that has no
// sibling is averaged during the pass; siblings take turns at its end.
class AutogradSync {
 public:
  // `parameters` has no tensor twice, and must outlive this. `sibling` is that of another model of
  // the scaffold, or null. `drop` drops all that holds the model's gradients, this included.
  AutogradSync(std::string name, const NamedTensors& parameters, GradientSyncOptions options,
               const AutogradSync* sibling, std::function<void()> drop);
  AutogradSync(const AutogradSync&) = delete;
  AutogradSync& operator=(const AutogradSync&) = delete;
  ~AutogradSync();

  // Before the first step: only this rank's slices are averaged, and a pass moves its gradients
  // to `sliced`.
  void AverageSlicesInto(SlicedGradients& sliced) { sliced_ = &sliced; }
  const std::shared_ptr<GradientOrder>& order() const { return order_; }

  // Hooks the parameters that require a gradient now, if those have changed.
  absl::Status FollowFrozenParameters();

  // Backward passes are averaged only between these two.
  void BeginStep(Step& step);
  void EndOps() { micro_batches_.EndStep(*step_); }
  void EndStep();

  // The gradients that a hook makes are its own. They last until either of these is next called.
  void BeginHook();
  void EndHooks();

  void BackwardLocally(const at::Tensor& loss);

  // Makes sure that the gradients are averaged, and returns whether they are finite.
  absl::StatusOr<bool> Settle();

  // The rank's weight in the mean of the gradients that it holds.
  double weight() const { return micro_batches_.weight(*step_); }

  // Once the optimizer has been stepped, or skipped, and before the gradients are dropped.
  absl::Status NoteUpdate();
  // But for those of parameters that a sibling has too, and whose Update may yet use them.
  void DropGradients();

  // Whether the parameter's gradient is left over from another model's pass. A later step never
  // uses it, so it is not saved.
  bool IsLeftOver(const at::Tensor& parameter) const;
  bool has_left_overs() const { return family_->claims.has_left_overs(place()); }
  MicroBatchWeights& micro_batches() { return micro_batches_; }
  const MicroBatchWeights& micro_batches() const { return micro_batches_; }
  // After gradients have been restored.
  void WatchForZeroing() { zero_watch_.Begin(parameters_); }

  // Whether the gradients, if there are any, are known to be the same on all ranks.
  bool replicated() const { return replicated_; }
  void set_replicated(bool replicated) { replicated_ = replicated; }

 private:
  // A shared_ptr or an intrusive_ptr, depending on libtorch's version.
  using Accumulator = decltype(torch::autograd::impl::grad_accumulator(at::Tensor()));

  struct Trained {
    int32_t index = 0;  // Among all parameters.
    size_t turn = 0;    // Among the sync's gradients.
    std::string name;
    at::Tensor parameter;
    Accumulator accumulator;  // Kept alive, or its hook would go.
    uintptr_t hook_key = 0;
    const void* pre_hook = nullptr;
    bool is_weighed = true;  // Not if an earlier sibling has the parameter, and does that.
    at::Tensor gradient;     // Held while the sync has its memory.
  };

  struct Family {
    std::vector<AutogradSync*> members;  // In the same order on every rank.
    std::vector<std::byte> due;          // By member.
    GradientClaims claims;
    bool in_backward = false;
    bool local = false;
    std::optional<bool> had_backward_threads;  // Before the step.
    bool in_hook = false;
    // Each parameter with the gradient that it had before the current hook made any.
    std::vector<std::pair<at::Tensor, at::Tensor>> set_aside;
  };

  bool is_alone() const { return family_->members.size() == 1; }
  size_t place() const;  // Among the family's members.
  void RemoveHooks();
  absl::Status ArrangeBuckets();
  absl::Status LearnOrder();
  at::Tensor BeforeGradient(size_t index, const at::Tensor& incoming);
  void OnGradient(size_t index, const at::Tensor& incoming);
  void SetGradientsAside();
  void PrepareForPass();
  void ScaleHeldGradients(double factor);
  absl::Status AverageWhatIsDue(bool after_backward);
  void BeginPass();
  void SetReady(size_t index);
  absl::Status FinishPass();

  const NamedTensors& parameters_;
  const GradientSyncOptions options_;
  const std::shared_ptr<Family> family_;
  const std::function<void()> drop_;
  std::vector<Trained> trained_;            // Last layer first.
  std::unordered_set<const void*> hooked_;  // The same parameters, by identity.
  MicroBatchWeights micro_batches_;
  ZeroWatch zero_watch_;
  SlicedGradients* sliced_ = nullptr;
  const std::shared_ptr<GradientOrder> order_ = std::make_shared<GradientOrder>();
  std::optional<BucketSync> sync_;
  bool learns_order_ = false;
  std::vector<int32_t> seen_order_;  // Of the current pass.
  std::vector<OnGpu> producers_;     // The streams of the current pass.

  Step* step_ = nullptr;
  bool due_ = false;  // The current backward pass has reached this model, or Settle needs it.
  bool is_prepared_ = false;  // For the current backward pass, be it local or not.
  bool in_pass_ = false;
  bool averaged_ = false;  // No gradient has changed since the last pass.
  bool replicated_ = false;
  bool finite_ = true;
};

}  // namespace convoy
