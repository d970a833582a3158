#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "convoy/session_manager/state.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// libtorch's default generators, of the CPU and of the rank's GPU: one each for the process, and so
// for the rank. An evaluation leaves them as they were.
class GeneratorState final : public State, public StepListener {
 public:
  // Gives a worker seeds of its own. Ranks with one seed would all drop out the same units.
  explicit GeneratorState(const Job& job);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  void EvaluationBegins() override;
  void EvaluationEnds() override;

 private:
  std::map<std::string, at::Generator> generators_;  // By their names in the checkpoint.
  std::map<std::string, at::Tensor> before_evaluation_;
};

}  // namespace convoy
