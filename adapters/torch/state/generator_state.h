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
  // same dropout masks. In a run that is computed `in_parts`, each step and each part is seeded
  // anew from run_seed() instead, and the generators are not saved.
  GeneratorState(const Job& job, bool in_parts);

  // The program's seed. Save it as a variable, so that all ranks get the chief's.
  uint64_t& run_seed() { return run_seed_; }
  // Returns the seed of the random stream that has this key.
  uint64_t SeedFor(uint64_t key) const;

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  void EvaluationBegins() override;
  void EvaluationEnds() override;
  void HookBegins(uint64_t key) override;
  void HooksEnd() override;
  void StepBegins(Step& step) override;
  void RandomStreamBegins(uint64_t key) override { Reseed(SeedFor(key)); }

 private:
  void Reseed(uint64_t seed);

  const bool in_parts_;
  uint64_t run_seed_ = 0;
  std::map<std::string, at::Generator> generators_;  // Keyed by their names in the checkpoint.
  std::map<std::string, at::Tensor> before_evaluation_;
  std::map<std::string, at::Tensor> before_hooks_;  // Empty while no hook runs.
  uint64_t seed_before_hooks_ = 0;
};

}  // namespace convoy
