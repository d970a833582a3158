#include "adapters/torch/state/generator_state.h"

#include <ATen/Context.h>

#include <mutex>

#include "convoy/torch/tensors.h"
#include "core/internal/mix.h"
#include "session_manager/internal/parts.h"

namespace convoy {
namespace {

constexpr uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;

}  // namespace

at::Tensor StateOfGenerator(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  return generator.get_state();
}

void SetGeneratorState(at::Generator generator, const at::Tensor& state) {
  const std::scoped_lock lock(generator.mutex());
  generator.set_state(state);
}

GeneratorState::GeneratorState(const Job& job, bool in_parts) : in_parts_(in_parts) {
  generators_["cpu"] = at::globalContext().defaultGenerator(at::kCPU);
  if (const std::optional<int> gpu = job.gpu(); gpu && at::hasCUDA()) {
    const at::Device device(at::kCUDA, static_cast<at::DeviceIndex>(*gpu));
    generators_["cuda"] = at::globalContext().defaultGenerator(device);
  }
  run_seed_ = generators_.at("cpu").current_seed();
  if (job.is_chief() || in_parts_) return;
  for (auto& [name, generator] : generators_) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(generator.current_seed() + (job.rank() * 0x9e37'79b9ULL));
  }
}

absl::Status GeneratorState::Save(StateWriter& writer) const {
  if (in_parts_) return absl::OkStatus();
  for (const auto& [name, generator] : generators_) {
    writer.WritePerRank(
        name, ViewOf(before_hooks_.empty() ? StateOfGenerator(generator) : before_hooks_.at(name)));
  }
  return absl::OkStatus();
}

// A run may move between GPUs and the CPU. A generator without a saved state, as on a new rank or a
// newly used GPU, keeps its own seed.
absl::Status GeneratorState::Restore(StateReader& reader) {
  HooksEnd();
  for (const char* name : {"cpu", "cuda"}) {
    const at::Tensor state = ReadNewTensor(reader, name);
    if (state.defined() && generators_.contains(name))
      SetGeneratorState(generators_.at(name), state);
  }
  return absl::OkStatus();
}

void GeneratorState::EvaluationBegins() {
  for (const auto& [name, generator] : generators_)
    before_evaluation_[name] = StateOfGenerator(generator);
}

void GeneratorState::EvaluationEnds() {
  for (const auto& [name, state] : before_evaluation_)
    SetGeneratorState(generators_.at(name), state);
}

void GeneratorState::HookBegins(uint64_t key) {
  if (before_hooks_.empty()) {
    for (const auto& [name, generator] : generators_)
      before_hooks_[name] = StateOfGenerator(generator);
    seed_before_hooks_ = in_parts_ ? run_seed_ : generators_.at("cpu").current_seed();
  }
  // The CPU's generator uses only the low 32 bits of a seed, so all bits are mixed into those.
  const uint64_t product = (seed_before_hooks_ + (key * kGoldenRatio)) * kGoldenRatio;
  Reseed(product ^ (product >> 32U));
}

void GeneratorState::StepBegins(Step& step) {
  HooksEnd();  // A hook may run a step itself.
  if (in_parts_) RandomStreamBegins(KeyOfStream(step.number(), /*loop=*/0, /*stream=*/-1));
}

uint64_t GeneratorState::SeedFor(uint64_t key) const { return Mix(run_seed_, key); }

void GeneratorState::Reseed(uint64_t seed) {
  for (auto& [name, generator] : generators_) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(seed);
  }
}

void GeneratorState::HooksEnd() {
  for (const auto& [name, state] : before_hooks_) SetGeneratorState(generators_.at(name), state);
  before_hooks_.clear();
}

}  // namespace convoy
