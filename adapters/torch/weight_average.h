#pragma once

#include <cmath>
#include <cstdint>
#include <unordered_map>

#include "adapters/torch/tensor_copies.h"
#include "adapters/torch/tensor_spec.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// An exponential moving average of the parameters, which stands in for them in an evaluation.
class WeightAverage final : public State, public StepListener {
 public:
  WeightAverage(const NamedTensors& parameters, double decay) : decay_(decay) {
    std::unordered_map<const void*, size_t> places;
    for (const auto& [name, parameter] : parameters) {
      if (!parameter.is_floating_point()) continue;
      // Tied weights have one average, saved under each name, so that an export is whole.
      const auto [known, is_new] =
          places.emplace(parameter.unsafeGetTensorImpl(), averages_.size());
      if (!is_new) {
        saved_.emplace_back(name, averages_[known->second].second);
        continue;
      }
      parameters_.emplace_back(name, parameter.detach());
      // A 16-bit average would round small steps away.
      const auto dtype = parameter.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
      averages_.emplace_back(name, parameter.detach().to(dtype, false, /*copy=*/true));
      saved_.push_back(averages_.back());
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
    for (const auto& [name, average] : saved_) WriteTensor(writer, name, average);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    // It may join a run that is under way, and then starts with no updates.
    if (saved_.empty() || !reader.Find(saved_.front().first)) return absl::OkStatus();
    ReadTensorsInto(reader, saved_);
    return absl::OkStatus();
  }

 private:
  const double decay_;
  NamedTensors parameters_;
  NamedTensors averages_;
  NamedTensors saved_;
  int64_t updates_ = 0;
  TensorCopies trained_;
};

}  // namespace convoy
