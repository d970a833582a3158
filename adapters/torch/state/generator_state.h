// Saves libtorch's default random number generators, and shields them from hooks and evaluations.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "convoy/session_manager/state.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// These get and set a generator's state, which is a tensor on the CPU. An at::Generator is a
// handle, so a copy refers to the same generator.
at::Tensor StateOfGenerator(at::Generator generator);
void SetGeneratorState(at::Generator generator, const at::Tensor& state);

// Covers the default generators of the CPU and of this rank's GPU. A process has one of each, so
// they belong to the rank. Evaluations and hooks leave them unchanged. Each call of a hook finds
// them seeded from the rank's seed and the call's key.
class GeneratorState final : public State, public StepListener {
 public:
  // Reseeds the generators on every rank but the chief. With one seed, all ranks would draw the
  // same dropout masks.
  explicit GeneratorState(const Job& job);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  void EvaluationBegins() override;
  void EvaluationEnds() override;
  void HookBegins(uint64_t key) override;
  void HooksEnd() override;
  void StepBegins(Step& /*step*/) override { HooksEnd(); }  // A hook may run a step itself.

 private:
  std::map<std::string, at::Generator> generators_;  // Keyed by their names in the checkpoint.
  std::map<std::string, at::Tensor> before_evaluation_;
  std::map<std::string, at::Tensor> before_hooks_;  // Empty while no hook runs.
  uint64_t seed_before_hooks_ = 0;
};

}  // namespace convoy
