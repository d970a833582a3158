// Averages a model's gradients over the ranks while libtorch's backward pass produces them.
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
#include "optimizer/internal/gradient_check.h"

namespace convoy {

// Hooks into autograd and hands each finished gradient to a BucketSync.
//
// The other models of the same scaffold are this model's siblings. One backward pass may reach
// several of them, in an order that differs between ranks. So only a model without siblings is
// averaged during the pass. Siblings are averaged one after the other when the pass ends.
class AutogradSync {
 public:
  // `parameters` must list no tensor twice, and must outlive this object. `sibling` is the
  // AutogradSync of another model of the scaffold, or null. `drop` must discard the model's
  // gradients everywhere they are held, which includes calling DropGradients.
  AutogradSync(std::string name, const NamedTensors& parameters, GradientSyncOptions options,
               const AutogradSync* sibling, std::function<void()> drop);
  AutogradSync(const AutogradSync&) = delete;
  AutogradSync& operator=(const AutogradSync&) = delete;
  ~AutogradSync();

  // Makes each backward pass average only this rank's slices, and move its gradients to `sliced`.
  // Call it before the first step.
  void AverageSlicesInto(SlicedGradients& sliced) { sliced_ = &sliced; }
  // Leaves the averaging to the loop over the parts, and refuses a step's backward pass outside it.
  // Call it before the first step. That loop hands over its result with AdoptMeans, where a
  // parameter that no part has used has an undefined tensor.
  void LeaveToParts() { family_->has_parts = true; }
  void AdoptMeans(std::vector<at::Tensor> means);
  // For a model with sharded blocks, whose collectives must not mix with those of the buckets. The
  // gradients are then averaged only when a pass has ended, and `finish` has returned.
  void AverageAfter(std::function<void()> finish) { finish_blocks_ = std::move(finish); }
  // Call it when a backward pass reaches the model at parameters that this does not watch. Returns
  // whether the pass is one of training.
  bool NotePassElsewhere();
  const Step& step() const { return *step_; }
  const std::shared_ptr<GradientOrder>& order() const { return order_; }

  // If the set of parameters that require a gradient has changed, moves the autograd hooks to the
  // current set and rebuilds the buckets.
  absl::Status FollowFrozenParameters();

  // Backward passes are averaged only between BeginStep and EndStep.
  void BeginStep(Step& step);
  void EndOps() { micro_batches_.EndStep(*step_); }
  void EndStep();

  // Gradients that a Hook computes are kept apart from those of training. They are discarded at the
  // next call of BeginHook or EndHooks.
  void BeginHook();
  void EndHooks();

  // Runs a backward pass whose gradients accumulate on this rank, without being averaged.
  void BackwardLocally(const at::Tensor& loss);

  // Makes sure that the gradients are averaged, and returns what that has shown about them.
  absl::StatusOr<GradientCheck::Known> Settle();
  // Whether a backward pass on this rank has reached the model since its gradients were dropped.
  bool has_made_pass() const { return has_made_pass_; }
  // Whether the model has no siblings.
  bool is_alone() const { return family_->members.size() == 1; }

  // This rank's weight when the gradients that it holds are averaged over the ranks.
  double weight() const { return micro_batches_.weight(*step_); }

  // Call it after the optimizer's step was made or skipped, and before the gradients are dropped.
  absl::Status NoteUpdate();
  // Drops the model's gradients, except those of parameters that it shares with a sibling whose
  // Update may still use them.
  void DropGradients();

  // Whether the parameter's gradient is left over from another model's pass. A later step never
  // uses it, so it is not saved.
  bool IsLeftOver(const at::Tensor& parameter) const;
  bool has_left_overs() const { return family_->claims.has_left_overs(place()); }
  MicroBatchWeights& micro_batches() { return micro_batches_; }
  const MicroBatchWeights& micro_batches() const { return micro_batches_; }
  // Starts watching for a zero_grad() by the program. Call it after gradients have been restored.
  void WatchForZeroing() { zero_watch_.Begin(parameters_); }

  // Whether the gradients, if there are any, are known to be the same on all ranks.
  bool replicated() const { return replicated_; }
  void set_replicated(bool replicated) { replicated_ = replicated; }

 private:
  // A shared_ptr or an intrusive_ptr, depending on libtorch's version.
  using Accumulator = decltype(torch::autograd::impl::grad_accumulator(at::Tensor()));

  // A parameter that requires a gradient, and the autograd hooks on it.
  struct Trained {
    int32_t index = 0;  // Its index in parameters_.
    size_t turn = 0;    // Its index in the BucketSync.
    std::string name;
    at::Tensor parameter;
    // Autograd would free the accumulator, and the hooks with it, if this did not keep it alive.
    Accumulator accumulator;
    uintptr_t hook_key = 0;
    const void* pre_hook = nullptr;
    // Whether this model applies the micro-batch weights to the gradient. False if an earlier
    // sibling has the same parameter, and so applies them.
    bool is_weighed = true;
    at::Tensor gradient;  // Keeps the gradient alive while the BucketSync uses its memory.
  };

  // The state that all models of a scaffold share.
  struct Family {
    std::vector<AutogradSync*> members;  // In the same order on every rank.
    std::vector<std::byte> due;          // For each member, 1 if the backward pass has reached it.
    GradientClaims claims;
    bool has_parts = false;
    bool in_backward = false;
    bool local = false;
    // The AllowBackwardThreads setting to restore when the step ends.
    std::optional<bool> had_backward_threads;
    bool in_hook = false;
    // Each parameter with the gradient that it had before the current hook made any.
    std::vector<std::pair<at::Tensor, at::Tensor>> set_aside;
  };

  size_t place() const;  // This model's index among the family's members.
  void RemoveHooks();
  absl::Status ArrangeBuckets();
  absl::Status LearnOrder();
  at::Tensor BeforeGradient(size_t index, const at::Tensor& incoming);
  void OnGradient(size_t index, const at::Tensor& incoming);
  void NotePass();
  bool overlaps() const { return is_alone() && !finish_blocks_; }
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
  std::vector<Trained> trained_;            // In reverse order, so the last layer comes first.
  std::unordered_set<const void*> hooked_;  // The addresses of the parameters in trained_.
  MicroBatchWeights micro_batches_;
  ZeroWatch zero_watch_;
  std::function<void()> finish_blocks_;
  SlicedGradients* sliced_ = nullptr;
  const std::shared_ptr<GradientOrder> order_ = std::make_shared<GradientOrder>();
  std::optional<BucketSync> sync_;
  bool learns_order_ = false;
  // The parameters' indices, in the order in which the current pass has produced their gradients.
  std::vector<int32_t> seen_order_;
  // The GPU streams that have produced gradients in the current pass.
  std::vector<OnGpu> producers_;

  Step* step_ = nullptr;
  // Whether the current backward pass has reached this model, or Settle needs it averaged.
  bool due_ = false;
  // Whether PrepareForPass has run for the current backward pass, which may be a local one.
  bool is_prepared_ = false;
  bool in_pass_ = false;
  bool averaged_ = false;  // Whether no gradient has changed since the last averaging.
  bool replicated_ = false;
  bool has_made_pass_ = false;
  bool finite_ = true;
};

}  // namespace convoy
