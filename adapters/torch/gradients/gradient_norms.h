// The types behind ClipGradientNorm and DataParallel::GradientNormsHook. They are implemented in
// gradient_hooks.cc.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "convoy/monitored/trigger.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// The gradient hook that ClipGradientNorm returns. If it is the only hook of a fused update, it is
// never called, and the update clips as it reads the gradients.
struct NormClipper {
  void operator()(Step& step, const NamedTensors& gradients) const;

  double max_norm = 0;
};

// Logs each gradient's norm in the steps that are due. It is a Hook because sinks receive what a
// hook logs in any step, but receive a step's own metrics only when a summary is due.
class GradientNormLog final : public Hook {
 public:
  GradientNormLog(Every every, std::string prefix) : trigger_(every), prefix_(std::move(prefix)) {}

  // Update calls these two methods. is_due() gives the same answer on all ranks.
  bool is_due() const { return due_; }
  void Measure(const NamedTensors& gradients);

  std::string name() const override { return "GradientNormsHook"; }
  absl::Status Begin(Scaffold& /*scaffold*/) override { return trigger_.Check(); }
  absl::Status BeforeRun(BeforeRunContext& run) override;
  absl::Status AfterRun(AfterRunContext& run) override;

 private:
  Trigger trigger_;
  const std::string prefix_;  // The start of each metric's name.
  bool due_ = false;
  bool is_chief_ = false;
  std::vector<std::pair<std::string, double>> norms_;
};

}  // namespace convoy
