#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include "convoy/session_manager/state.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// libtorch's default generator: one for the process, and so for the rank. An evaluation leaves it
// as it was.
class GeneratorState final : public State, public StepListener {
 public:
  // Gives a worker a seed of its own. Ranks with one seed would all drop out the same units.
  explicit GeneratorState(int rank);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  void EvaluationBegins() override { before_evaluation_ = Get(); }
  void EvaluationEnds() override { Set(before_evaluation_); }

 private:
  at::Tensor Get() const;
  void Set(const at::Tensor& state);

  mutable at::Generator generator_;
  at::Tensor before_evaluation_;
};

}  // namespace convoy
