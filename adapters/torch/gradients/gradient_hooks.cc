#include "convoy/torch/gradient_hooks.h"

#include <ATen/ops/stack.h>

#include <cmath>
#include <vector>

#include "adapters/torch/gradients/gradient_norms.h"
#include "optimizer/internal/gradient_check.h"
#include "session_manager/internal/metric_source.h"

namespace convoy {
namespace {

// Returns each gradient's L2 norm as a double, on the gradients' device.
at::Tensor NormsOf(const NamedTensors& gradients) {
  const auto compute = [&](at::ScalarType at_least) {
    std::vector<at::Tensor> norms;
    norms.reserve(gradients.size());
    for (const auto& [name, gradient] : gradients) {
      norms.push_back(gradient.to(c10::promoteTypes(gradient.scalar_type(), at_least)).norm());
    }
    return at::stack(norms).to(at::kDouble);
  };
  // The sum of squares overflows a float long before the gradient does. On the CPU, retry with
  // doubles if that happens. On a GPU, checking would mean waiting, so always use doubles.
  if (!gradients.front().second.is_cpu()) return compute(at::kDouble);
  const at::Tensor norms = compute(at::kFloat);
  return std::isfinite(norms.sum().item<double>()) ? norms : compute(at::kDouble);
}

}  // namespace

GradientHook ClipGradientNorm(double max_norm) { return NormClipper{max_norm}; }

void NormClipper::operator()(Step& step, const NamedTensors& gradients) const {
  ThrowIfFailed(CheckMaxNorm(max_norm));
  if (gradients.empty()) return;
  const at::Tensor norm = NormsOf(gradients).norm();
  // The norm's rounding depends on a rank's thread count, and all ranks must use the same scale.
  const ReduceOptions largest{.op = ReduceOp::kMax, .label = "the gradient norm"};
  ThrowIfFailed(step.communicator().AllReduce(ViewOf(norm), largest).Wait());
  const MetricSource source(step, "gradient clipping", this);
  step.Log("gradient_norm", norm);
  if (norm.is_cpu() && norm.item<double>() <= max_norm) return;
  const at::Tensor scale = norm.reciprocal().mul_(max_norm).clamp_max_(1);
  for (const auto& [name, gradient] : gradients) gradient.mul_(scale);
}

void GradientNormLog::Measure(const NamedTensors& gradients) {
  if (!due_ || !is_chief_ || gradients.empty() || !norms_.empty()) return;
  const at::Tensor norms = NormsOf(gradients).cpu();
  int64_t index = 0;
  for (const auto& [name, gradient] : gradients) {
    norms_.emplace_back(prefix_ + name, norms[index++].item<double>());
  }
}

absl::Status GradientNormLog::BeforeRun(BeforeRunContext& run) {
  due_ = trigger_.Due(run);
  is_chief_ = run.job().is_chief();
  norms_.clear();
  return absl::OkStatus();
}

absl::Status GradientNormLog::AfterRun(AfterRunContext& run) {
  due_ = false;
  for (const auto& [name, norm] : norms_) run.Log(name, norm);
  return absl::OkStatus();
}

}  // namespace convoy
