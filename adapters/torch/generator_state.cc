#include "adapters/torch/generator_state.h"

#include <ATen/CPUGeneratorImpl.h>

#include <mutex>

#include "convoy/torch/tensors.h"

namespace convoy {

GeneratorState::GeneratorState(int rank) : generator_(at::detail::getDefaultCPUGenerator()) {
  const std::scoped_lock lock(generator_.mutex());
  if (rank > 0) generator_.set_current_seed(generator_.current_seed() + (rank * 0x9e37'79b9ULL));
}

absl::Status GeneratorState::Save(StateWriter& writer) const {
  writer.WritePerRank("cpu", ViewOf(Get()));
  return absl::OkStatus();
}

absl::Status GeneratorState::Restore(StateReader& reader) {
  const at::Tensor state = ReadNewTensor(reader, "cpu");
  if (state.defined()) Set(state);  // A new rank keeps its own seed.
  return absl::OkStatus();
}

at::Tensor GeneratorState::Get() const {
  const std::scoped_lock lock(generator_.mutex());
  return generator_.get_state();
}

void GeneratorState::Set(const at::Tensor& state) {
  const std::scoped_lock lock(generator_.mutex());
  generator_.set_state(state);
}

}  // namespace convoy
