// The Updater without sharding: every rank calls the optimizer's own step().
#include "adapters/torch/gradients/saved_gradients.h"
#include "adapters/torch/update/updater.h"

namespace convoy {
namespace {

class WholeUpdater final : public Updater {
 public:
  explicit WholeUpdater(const UpdatedModel& model) : model_(model) {}

  bool steps_the_optimizer() const override { return true; }

  absl::StatusOr<bool> Prepare(Step& /*step*/, bool finite, bool /*hooks_are_due*/) override {
    if (finite) model_.masters.TakeGradients();
    return finite;
  }

  absl::Status Apply(Step& /*step*/) override {
    model_.optimizer.step();
    return absl::OkStatus();
  }

  void SaveGradients(StateWriter& writer) const override {
    NamedTensors kept = model_.parameters;
    std::erase_if(kept, [&](const auto& named) { return model_.sync.IsLeftOver(named.second); });
    convoy::SaveGradients(writer, kept, model_.sync.replicated(), model_.job.size());
  }

  void RestoreAveragedGradient(size_t index, const at::Tensor& whole) override {
    at::Tensor& own = model_.parameters[index].second.mutable_grad();
    // A sharded run may have saved both an averaged gradient and the rank's own.
    own = own.defined() ? own + whole : whole;
  }

 private:
  const UpdatedModel model_;
};

}  // namespace

std::unique_ptr<Updater> MakeWholeUpdater(const UpdatedModel& model) {
  return std::make_unique<WholeUpdater>(model);
}

}  // namespace convoy
