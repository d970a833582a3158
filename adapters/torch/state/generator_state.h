#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "convoy/session_manager/state.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// A generator is a handle, and its state a tensor on the CPU.
at::Tensor StateOfGenerator(at::Generator generator);
void SetGeneratorState(at::Generator generator, const at::Tensor& state);

// libtorch's default generators, of the CPU and of the rank's GPU: one each for the process, and so
// for the rank. An evaluation leaves them as they were. So do hooks: each call of one finds them
// seeded from the rank's seed and the call's key.
class GeneratorState final : public State, public StepListener {
 public:
  // Gives a worker seeds of its own. Ranks with one seed would all drop out the same units.
  explicit GeneratorState(const Job& job);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  void EvaluationBegins() override;
  void EvaluationEnds() override;
  void HookBegins(uint64_t key) override;
  void HooksEnd() override;
  void StepBegins(Step& /*step*/) override { HooksEnd(); }  // A hook may make a step itself.

 private:
  std::map<std::string, at::Generator> generators_;  // By their names in the checkpoint.
  std::map<std::string, at::Tensor> before_evaluation_;
  std::map<std::string, at::Tensor> before_hooks_;  // Empty while no hook runs.
  uint64_t seed_before_hooks_ = 0;
};

}  // namespace convoy
