#pragma once

#include <string>
#include <utility>
#include <vector>

#include "convoy/monitored/trigger.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// What ClipGradientNorm returns. A sharded update knows it by its type, and does its work.
struct NormClipper {
  void operator()(Step& step, const NamedTensors& gradients) const;

  double max_norm = 0;
};

// Logs each gradient's norm in the steps that are due. It is a hook because sinks get what a hook
// logs in any step, but a step's own metrics only when a summary is due.
class GradientNormLog final : public Hook {
 public:
  GradientNormLog(Every every, std::string prefix) : trigger_(every), prefix_(std::move(prefix)) {}

  // From Update. Whether it is due is the same on all ranks.
  bool is_due() const { return due_; }
  void Measure(const NamedTensors& gradients);

  std::string name() const override { return "GradientNormsHook"; }
  absl::Status Begin(Scaffold& /*scaffold*/) override { return trigger_.Check(); }
  absl::Status BeforeRun(BeforeRunContext& run) override;
  absl::Status AfterRun(AfterRunContext& run) override;

 private:
  Trigger trigger_;
  const std::string prefix_;  // Of the metrics' names.
  bool due_ = false;
  bool is_chief_ = false;
  std::vector<std::pair<std::string, double>> norms_;
};

}  // namespace convoy
