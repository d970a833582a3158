// Runs a GradientCheck on a libtorch model's gradients, and scales its loss.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "adapters/torch/gradients/own_gradient_watch.h"
#include "adapters/torch/tensor_copies.h"
#include "adapters/torch/update/updater.h"

namespace convoy {

// Every rank makes the same calls, except for Scale, on the thread that runs the steps.
class ModelCheck {
 public:
  // `parameters` must outlive the result. `max_norm` is the limit to which the verdict clips.
  static absl::StatusOr<std::unique_ptr<ModelCheck>> Create(Job& job,
                                                            const NamedTensors& parameters,
                                                            const DataParallelOptions& options,
                                                            std::optional<double> max_norm,
                                                            bool has_parts);

  c10::Device device() const { return device_; }
  const std::shared_ptr<Kernels>& kernels() const { return kernels_; }
  const std::shared_ptr<GradientCheck>& check() const { return check_; }

  // Returns the loss times the loss scale, or the loss itself if there is no scaler.
  at::Tensor Scale(const at::Tensor& loss);
  // Fails if there is a scaler, and Scale has not been called since the gradients were dropped.
  absl::Status CheckWasScaled() const;

  // Makes the verdict on the parameters' grad(), of which `updater` says what this rank holds.
  absl::Status Run(Step& step, const Updater& updater, GradientCheck::Known known);
  // Waits for that verdict.
  absl::StatusOr<GradientVerdict> Await() const { return check_->copy().Await<GradientVerdict>(); }

  // Puts the copies back if that verdict skips the update. It waits for the verdict only if one of
  // the tensors has changed its shape, or is on another device than the parameters.
  absl::Status PutBackIfSkipped(const TensorCopies& copies);

  // Call it when the gradients are dropped.
  void ForgetGradients();

 private:
  ModelCheck(const NamedTensors& parameters, bool watches_own);

  const NamedTensors& parameters_;
  OwnGradientWatch own_;
  c10::Device device_ = c10::kCPU;
  std::shared_ptr<Kernels> kernels_;
  std::shared_ptr<GradientCheck> check_;
  bool was_scaled_ = false;
  std::vector<GradientCheck::Gradient> gradients_;
  std::vector<UndonePiece> undone_;
};

}  // namespace convoy
