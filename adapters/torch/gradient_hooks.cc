#include "convoy/torch/gradient_hooks.h"

#include <cmath>

#include "absl/strings/str_cat.h"

namespace convoy {
namespace {

double NormOf(const at::Tensor& gradient) {
  const bool is_short = gradient.element_size() < 4;
  const auto norm = (is_short ? gradient.to(at::kFloat) : gradient).norm().item<double>();
  // Squares overflow a float long before the gradient does.
  return std::isfinite(norm) ? norm : gradient.to(at::kDouble).norm().item<double>();
}

}  // namespace

GradientHook ClipGradientNorm(double max_norm) {
  return [max_norm](Step& step, const NamedTensors& gradients) {
    if (!(max_norm > 0)) {
      ThrowIfFailed(absl::InvalidArgumentError(
          absl::StrCat("Cannot clip gradients to the norm ", max_norm, ". Give one above 0.")));
    }
    double norm = 0;
    for (const auto& [name, gradient] : gradients) norm = std::hypot(norm, NormOf(gradient));
    // Its rounding depends on a rank's threads, and the replicas must scale alike.
    const ReduceOptions largest{.op = ReduceOp::kMax, .label = "the gradient norm"};
    ThrowIfFailed(step.communicator().AllReduce(norm, largest).Wait());
    step.Log("gradient_norm", norm);
    if (norm <= max_norm) return;
    for (const auto& [name, gradient] : gradients) gradient.mul_(max_norm / norm);
  };
}

GradientHook LogGradientNorms(int64_t every_steps) {
  return [every_steps](Step& step, const NamedTensors& gradients) {
    if (every_steps <= 0 || step.number() % every_steps != 0 || !step.job().is_chief()) return;
    for (const auto& [name, gradient] : gradients) {
      step.Log("gradient_norms/" + name, NormOf(gradient), /*weight=*/1);
    }
  };
}

}  // namespace convoy
