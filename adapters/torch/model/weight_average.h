// An exponential moving average of a model's parameters.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "adapters/torch/tensor_copies.h"
#include "convoy/session_manager/scaffold.h"

namespace convoy {

// The average stands in for the parameters in an evaluation and in SaveWeights.
class WeightAverage final : public State, public StepListener {
 public:
  struct Average;

  WeightAverage(const NamedTensors& parameters, double decay);

  // Saves it as MODEL_average. With a null `average`, lets a checkpoint that has one resume.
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
  // Notes that the averages stand for the parameters as those are now.
  void Claim() noexcept;

  const double decay_;
  NamedTensors parameters_;                         // With no tensor twice.
  std::vector<std::shared_ptr<Average>> averages_;  // By parameter.
  NamedTensors saved_;
  int64_t updates_ = 0;
  TensorCopies trained_;
};

// What an evaluation would use for `tensor`: its average, in its dtype, unless the program has
// written to it since the training. Otherwise the tensor itself. An average stays known for as long
// as its parameter lives, since a program may export its model when the scaffold has gone.
at::Tensor AverageOrSelf(const at::Tensor& tensor);

// For a parameter that is trained on without an average.
void ForgetAverageOf(const at::Tensor& parameter);

}  // namespace convoy
