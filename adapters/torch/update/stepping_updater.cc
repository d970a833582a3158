// The Updater for any optimizer: every rank calls the optimizer's own step().
#include <torch/optim/optimizer.h>

#include "adapters/torch/update/whole_updater.h"

namespace convoy {
namespace {

class SteppingUpdater final : public WholeUpdater {
 public:
  using WholeUpdater::WholeUpdater;

  bool obeys_verdict() const override { return false; }

  absl::Status Apply(bool /*unscales*/) override {
    model_.optimizer.step();
    model_.masters.RoundIntoParameters();
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Updater> MakeSteppingUpdater(const UpdatedModel& model) {
  return std::make_unique<SteppingUpdater>(model);
}

}  // namespace convoy
