// The Updater for shard_optimizer, which connects SlicedGradients to ShardedUpdate.
#include <optional>
#include <utility>

#include "adapters/torch/gradients/gradient_norms.h"
#include "adapters/torch/gradients/sliced_gradients.h"
#include "adapters/torch/update/sharded_update.h"
#include "adapters/torch/update/updater.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

class ShardedUpdater final : public Updater {
 public:
  ShardedUpdater(const UpdatedModel& model, ShardedUpdate update)
      : model_(model), gradients_(model.job, model.parameters), update_(std::move(update)) {
    model.sync.AverageSlicesInto(gradients_);
  }

  bool steps_the_optimizer() const override { return false; }
  std::shared_ptr<State> moments() const override { return update_.moments(); }

  // The masters stay whole until the first step, so that a fresh run receives the chief's masters
  // in full precision.
  void StepBegins() override { model_.masters.KeepOwnSlices(model_.job); }

  absl::StatusOr<bool> Prepare(Step& step, bool finite, bool hooks_are_due) override {
    CONVOY_ASSIGN_OR_RETURN(const bool sums_are_finite, gradients_.UncoverAndCheck(step));
    finite &= sums_are_finite;
    if (hooks_are_due || !finite) CONVOY_RETURN_IF_ERROR(gradients_.MakeWhole());
    gradients_.MoveIntoParameters();
    if (hooks_are_due && finite) model_.masters.TakeGradients();
    return finite;
  }

  absl::Status Apply(Step& step) override { return update_.Run(step); }

  void DropGradients() override { gradients_.Drop(); }

  void SaveGradients(StateWriter& writer) const override {
    gradients_.Save(writer,
                    [&](const at::Tensor& tensor) { return model_.sync.IsLeftOver(tensor); });
  }

  void RestoreAveragedGradient(size_t index, const at::Tensor& whole) override {
    gradients_.Restore(index, whole);
  }

 private:
  const UpdatedModel model_;
  SlicedGradients gradients_;
  ShardedUpdate update_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Updater>> MakeShardedUpdater(const UpdatedModel& model,
                                                            std::vector<GradientHook>& hooks) {
  std::optional<double> max_norm;
  if (const auto* clipper = hooks.size() == 1 ? hooks.front().target<NormClipper>() : nullptr) {
    max_norm = clipper->max_norm;
    hooks.clear();
  }
  CONVOY_ASSIGN_OR_RETURN(ShardedUpdate update,
                          ShardedUpdate::Create(model.job, model.optimizer, model.parameters,
                                                model.masters.optimized(), max_norm));
  return std::make_unique<ShardedUpdater>(model, std::move(update));
}

}  // namespace convoy
