#include "adapters/torch/generator_state.h"

#include <ATen/Context.h>

#include <mutex>

#include "convoy/torch/tensors.h"

namespace convoy {
namespace {

// A generator is a handle, and its state a tensor on the CPU.
at::Tensor StateOf(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  return generator.get_state();
}

void SetState(at::Generator generator, const at::Tensor& state) {
  const std::scoped_lock lock(generator.mutex());
  generator.set_state(state);
}

}  // namespace

GeneratorState::GeneratorState(const Job& job) {
  generators_["cpu"] = at::globalContext().defaultGenerator(at::kCPU);
  if (const std::optional<int> gpu = job.gpu(); gpu && at::hasCUDA()) {
    const at::Device device(at::kCUDA, static_cast<at::DeviceIndex>(*gpu));
    generators_["cuda"] = at::globalContext().defaultGenerator(device);
  }
  if (job.is_chief()) return;
  for (auto& [name, generator] : generators_) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(generator.current_seed() + (job.rank() * 0x9e37'79b9ULL));
  }
}

absl::Status GeneratorState::Save(StateWriter& writer) const {
  for (const auto& [name, generator] : generators_) {
    writer.WritePerRank(name, ViewOf(StateOf(generator)));
  }
  return absl::OkStatus();
}

// A run may move between GPUs and the CPU. A new rank, or a new GPU, keeps its own seed.
absl::Status GeneratorState::Restore(StateReader& reader) {
  for (const char* name : {"cpu", "cuda"}) {
    const at::Tensor state = ReadNewTensor(reader, name);
    if (state.defined() && generators_.contains(name)) SetState(generators_.at(name), state);
  }
  return absl::OkStatus();
}

void GeneratorState::EvaluationBegins() {
  for (const auto& [name, generator] : generators_) before_evaluation_[name] = StateOf(generator);
}

void GeneratorState::EvaluationEnds() {
  for (const auto& [name, state] : before_evaluation_) SetState(generators_.at(name), state);
}

}  // namespace convoy
