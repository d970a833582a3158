// An exponential moving average of a model's parameters.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "adapters/torch/blocks/sliced_state.h"
#include "adapters/torch/tensor_copies.h"
#include "convoy/session_manager/scaffold.h"

namespace convoy {

// The average replaces the parameters during an evaluation and in SaveWeights.
class WeightAverage final : public State, public StepListener {
 public:
  struct Average;

  // With `has_parts`, the result does not depend on how the parameters are sliced.
  WeightAverage(const NamedTensors& parameters, double decay, bool has_parts);

  // Adds the average to the scaffold as the state MODEL_average. If `average` is null, it marks
  // that state as dropped, so that a checkpoint which has one can still be restored.
  static void AddTo(Scaffold& scaffold, const std::string& model,
                    const std::shared_ptr<WeightAverage>& average);

  void Update();

  void EvaluationBegins() override;
  void EvaluationEnds() override;
  void SessionBegins(int64_t /*global_step*/) override { Claim(); }
  void StepEnds(bool /*completed*/) noexcept override { Claim(); }
  void HookBegins(uint64_t /*key*/) override { Claim(); }
  void HooksEnd() override { Claim(); }

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  // Records each parameter's current version, so that AverageOrSelf can detect a later write.
  void Claim() noexcept;

  const double decay_;
  const bool has_parts_;
  NamedTensors parameters_;  // Tied weights are listed once. It has the slices of blocks.
  std::vector<at::Tensor> programs_parameters_;
  std::vector<std::shared_ptr<Average>> averages_;  // One for each entry of parameters_.
  std::vector<std::pair<std::string, HeldTensor>> saved_;
  int64_t updates_ = 0;
  TensorCopies trained_;
};

// Returns the average of `tensor`, converted to its dtype. Returns `tensor` itself if it has no
// average, or if the program has written to it since training. An average stays available for as
// long as its parameter lives, since a program may export its model after the scaffold is
// destroyed.
at::Tensor AverageOrSelf(const at::Tensor& tensor);

// Discards the parameter's average. Call it when the parameter goes on training without that
// average.
void ForgetAverageOf(const at::Tensor& parameter);

}  // namespace convoy
