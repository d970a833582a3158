#pragma once

#include <torch/csrc/autograd/variable.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "convoy/collectives/gradient_sync.h"
#include "convoy/session_manager/step.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Drives a GradientSync from libtorch's backward pass.
class AutogradSync {
 public:
  // `parameters` has no tensor twice.
  AutogradSync(NamedTensors parameters, size_t bucket_bytes);
  AutogradSync(const AutogradSync&) = delete;
  AutogradSync& operator=(const AutogradSync&) = delete;
  ~AutogradSync();

  // Backward passes are averaged only between these two.
  void BeginStep(Step& step);
  void EndStep();

  void BackwardLocally(const at::Tensor& loss);

  // Makes sure that the gradients are averaged, and returns whether they are finite.
  absl::StatusOr<bool> Settle();

  void DropGradients();

 private:
  // A shared_ptr or an intrusive_ptr, depending on libtorch's version.
  using Accumulator = decltype(torch::autograd::impl::grad_accumulator(at::Tensor()));

  struct Trained {
    std::string name;
    at::Tensor parameter;
    Accumulator accumulator;  // Kept alive, or its hook would go.
    uintptr_t hook_key = 0;
    at::Tensor gradient;  // Held while the sync has its memory.
  };

  absl::Status FollowFrozenParameters();
  void RemoveHooks();
  void OnGradient(size_t index, const at::Tensor& incoming);
  void BeginPass();
  void SetReady(size_t index, bool must_copy);
  absl::Status FinishPass();

  const NamedTensors parameters_;
  const size_t bucket_bytes_;
  std::vector<Trained> trained_;  // Last layer first.
  std::optional<GradientSync> sync_;

  Step* step_ = nullptr;
  bool local_ = false;
  bool in_pass_ = false;
  bool averaged_ = false;  // No gradient has changed since the last pass.
  bool finite_ = true;
};

}  // namespace convoy
