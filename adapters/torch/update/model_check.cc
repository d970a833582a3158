#include "adapters/torch/update/model_check.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>

#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/cuda.h"
#include "adapters/torch/tensor_spec.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

void OnLibtorchsThreads(size_t count, absl::FunctionRef<void(size_t)> task) {
  at::parallel_for(0, static_cast<int64_t>(count), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) task(i);
  });
}

absl::Status CheckCanScale(const NamedTensors& parameters, const MasterWeights& masters) {
  for (const auto& [name, parameter] : parameters) {
    if (parameter.scalar_type() != at::kHalf || !parameter.requires_grad()) continue;
    if (masters.Find(parameter).defined()) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "Parameter '", name,
        "' is float16 and has no master, so its gradient would underflow again when the loss scale "
        "is undone. Keep it in 32 bits and use Autocast, or give the optimizer MasterWeights."));
  }
  return absl::OkStatus();
}

}  // namespace

ModelCheck::ModelCheck(const NamedTensors& parameters, bool watches_own)
    : parameters_(parameters), own_(watches_own ? parameters : NamedTensors()) {
  if (!parameters.empty()) device_ = parameters.front().second.device();
}

absl::StatusOr<std::unique_ptr<ModelCheck>> ModelCheck::Create(Job& job,
                                                               const NamedTensors& parameters,
                                                               const DataParallelOptions& options,
                                                               std::optional<double> max_norm,
                                                               bool has_parts) {
  if (options.loss_scale) CONVOY_RETURN_IF_ERROR(CheckCanScale(parameters, options.masters));
  std::unique_ptr<ModelCheck> model(new ModelCheck(parameters, options.check_own_gradients));
  CONVOY_ASSIGN_OR_RETURN(model->kernels_,
                          Kernels::Create(job, PlaceOf(model->device_), OnLibtorchsThreads));
  GradientCheck::Options checks{.is_sharded = options.shard_optimizer,
                                .is_exact = has_parts,
                                .max_norm = max_norm,
                                .loss_scale = options.loss_scale};
  for (const auto& named : std::views::reverse(parameters)) checks.names.push_back(named.first);
  CONVOY_ASSIGN_OR_RETURN(model->check_,
                          GradientCheck::Create(model->kernels_, job, std::move(checks)));
  return model;
}

at::Tensor ModelCheck::Scale(const at::Tensor& loss) {
  if (!check_->scales_loss()) return loss;
  was_scaled_ = true;
  const auto options = at::TensorOptions(at::kFloat).device(device_);
  return loss.mul(at::from_blob(check_->loss_scale().data(), {}, options));
}

absl::Status ModelCheck::CheckWasScaled() const {
  if (was_scaled_ || !check_->scales_loss()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "The update would divide the gradients by the loss scale, but the loss was not multiplied by "
      "it. Call replica.Scale(loss).backward(), or leave DataParallelOptions::loss_scale unset.");
}

absl::Status ModelCheck::Run(Step& step, const Updater& updater, GradientCheck::Known known) {
  kernels_->set_place(PlaceOf(device_));
  gradients_.clear();
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const auto& [name, parameter] = parameters_[i];
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    if (gradient.device() != device_) {
      return absl::FailedPreconditionError(
          absl::StrCat("Parameter '", name, "' has moved to ", gradient.device().str(),
                       ". Move the model before DataParallel::Create."));
    }
    if (!gradient.is_non_overlapping_and_dense()) gradient = gradient.contiguous();
    gradients_.push_back({parameters_.size() - 1 - i, updater.OwnPartOf(i, MemoryOf(gradient))});
  }
  return check_->Run(step, gradients_, known, step.samples() > 0 ? own_.first_bad() : "");
}

absl::Status ModelCheck::PutBackIfSkipped(const TensorCopies& copies) {
  undone_.clear();
  const bool are_plain = copies.ForEachPlainCopy(
      device_, [this](const at::Tensor& original, const at::Tensor& values) {
        undone_.push_back({values.data_ptr(), MemoryOf(original).bytes.data(), values.nbytes()});
      });
  if (are_plain) return kernels_->UndoIfSkipped(undone_, check_->verdict());
  CONVOY_ASSIGN_OR_RETURN(const GradientVerdict verdict, Await());
  if (verdict.skips) copies.PutBack();
  return absl::OkStatus();
}

void ModelCheck::ForgetGradients() {
  own_.Forget();
  was_scaled_ = false;
}

}  // namespace convoy
