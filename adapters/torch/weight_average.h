#pragma once

#include <cmath>
#include <cstdint>

#include "adapters/torch/tensor_copies.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// An exponential moving average of the parameters, which stands in for them in an evaluation.
class WeightAverage final : public State, public StepListener {
 public:
  WeightAverage(const NamedTensors& parameters, double decay) : decay_(decay) {
    for (const auto& [name, parameter] : parameters) {
      if (!parameter.is_floating_point()) continue;
      parameters_.emplace_back(name, parameter.detach());
      // A 16-bit average would round small steps away.
      const auto dtype = parameter.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
      averages_.emplace_back(name, parameter.detach().to(dtype, false, /*copy=*/true));
    }
  }

  int64_t& updates() { return updates_; }

  void Update() {
    // The weights of the updates so far add up to 1, so the initial parameters leave no trace.
    const double weight = (1 - decay_) / (1 - std::pow(decay_, static_cast<double>(++updates_)));
    for (size_t i = 0; i < averages_.size(); ++i) {
      const at::Tensor& average = averages_[i].second;
      average.lerp_(parameters_[i].second.to(average.scalar_type()), weight);
    }
  }

  void EvaluationBegins() override {
    if (updates_ == 0) return;
    trained_.Take(parameters_);
    for (size_t i = 0; i < averages_.size(); ++i) {
      const at::Tensor& parameter = parameters_[i].second;
      if (parameter.is_non_overlapping_and_dense()) parameter.copy_(averages_[i].second);
    }
  }

  void EvaluationEnds() override {
    trained_.PutBack();
    trained_ = {};
  }

  absl::Status Save(StateWriter& writer) const override {
    for (const auto& [name, average] : averages_) WriteTensor(writer, name, average);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    for (const auto& [name, average] : averages_) ReadTensorInto(reader, name, average);
    return absl::OkStatus();
  }

 private:
  const double decay_;
  NamedTensors parameters_;
  NamedTensors averages_;
  int64_t updates_ = 0;
  TensorCopies trained_;
};

}  // namespace convoy
