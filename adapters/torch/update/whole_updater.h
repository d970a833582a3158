// What the updaters without sharding have in common: every rank has the whole of each gradient.
#pragma once

#include <cstddef>
#include <utility>

#include "adapters/torch/gradients/saved_gradients.h"
#include "adapters/torch/update/updater.h"

namespace convoy {

class WholeUpdater : public Updater {
 public:
  explicit WholeUpdater(UpdatedModel model) : model_(std::move(model)) {}

  bool steps_whole_tensors() const final { return true; }

  absl::Status ShowGradients() final {
    model_.masters.TakeGradients();
    return absl::OkStatus();
  }

  void SaveGradients(StateWriter& writer) const final {
    NamedTensors kept = model_.parameters;
    std::erase_if(kept, [&](const auto& named) { return model_.sync.IsLeftOver(named.second); });
    convoy::SaveGradients(writer, kept, model_.sync.replicated(), model_.job.size());
  }

  void RestoreAveragedGradient(size_t index, const at::Tensor& whole) final {
    at::Tensor& own = model_.parameters[index].second.mutable_grad();
    // A sharded run may have saved both an averaged gradient and the rank's own.
    own = own.defined() ? own + whole : whole;
  }

 protected:
  const UpdatedModel model_;
};

}  // namespace convoy
