#pragma once

#include <torch/csrc/autograd/variable.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "adapters/torch/gradient_order.h"
#include "adapters/torch/sliced_gradients.h"
#include "collectives/bucket_sync.h"
#include "convoy/session_manager/step.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Drives a BucketSync from libtorch's backward pass.
//
// One pass may reach several models, in an order that differs by rank. So only a model that has no
// sibling is averaged during the pass; siblings take turns at its end.
class AutogradSync {
 public:
  // `parameters` has no tensor twice. `sibling` is that of another model of the scaffold, or null.
  AutogradSync(NamedTensors parameters, GradientSyncOptions options, const AutogradSync* sibling);
  AutogradSync(const AutogradSync&) = delete;
  AutogradSync& operator=(const AutogradSync&) = delete;
  ~AutogradSync();

  // Before the first step: only this rank's slices are averaged, and a pass moves its gradients
  // to `sliced`.
  void AverageSlicesInto(SlicedGradients& sliced) { sliced_ = &sliced; }
  const std::shared_ptr<GradientOrder>& order() const { return order_; }

  // Backward passes are averaged only between these two.
  void BeginStep(Step& step);
  void EndStep();

  void BackwardLocally(const at::Tensor& loss);

  // Makes sure that the gradients are averaged, and returns whether they are finite.
  absl::StatusOr<bool> Settle();

  void DropGradients();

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
    at::Tensor gradient;  // Held while the sync has its memory.
  };

  struct Family {
    std::vector<AutogradSync*> members;  // In the same order on every rank.
    std::vector<std::byte> due;          // By member.
    bool in_backward = false;
    bool local = false;
    std::optional<bool> had_backward_threads;  // Before the step.
  };

  bool is_alone() const { return family_->members.size() == 1; }
  absl::Status FollowFrozenParameters();
  void RemoveHooks();
  absl::Status ArrangeBuckets();
  absl::Status LearnOrder();
  void OnGradient(size_t index, const at::Tensor& incoming);
  absl::Status AverageWhatIsDue();
  void BeginPass();
  void SetReady(size_t index);
  absl::Status FinishPass();

  const NamedTensors parameters_;
  const GradientSyncOptions options_;
  const std::shared_ptr<Family> family_;
  std::vector<Trained> trained_;  // Last layer first.
  SlicedGradients* sliced_ = nullptr;
  const std::shared_ptr<GradientOrder> order_ = std::make_shared<GradientOrder>();
  std::optional<BucketSync> sync_;
  bool learns_order_ = false;
  std::vector<int32_t> seen_order_;  // Of the current pass.
  std::vector<OnGpu> producers_;     // The streams of the current pass.

  Step* step_ = nullptr;
  bool due_ = false;  // The current backward pass has reached this model, or Settle needs it.
  bool in_pass_ = false;
  bool averaged_ = false;  // No gradient has changed since the last pass.
  bool replicated_ = false;
  bool finite_ = true;
};

}  // namespace convoy
