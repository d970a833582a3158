// Saves a model to a checkpoint and restores it.
#pragma once

#include <memory>
#include <string>

#include "adapters/torch/model/model_view.h"
#include "adapters/torch/state/program_values.h"

namespace convoy {

// Saves the parameters and buffers, and what a run may have changed about them: which parameters
// require a gradient, each module's mode, and the size of a buffer.
class ModelState final : public State, public StepListener {
 public:
  // `lend` says whether a save may copy the parameters while the next step computes.
  ModelState(Job& job, std::shared_ptr<const ModelView> model, bool lend = false);

  // Adds `state` to the scaffold under `name`, along with the listeners and ProgramValues that
  // `model` needs. `state` is either `model` itself or an object that forwards Save and Restore to
  // it.
  static void AddTo(Scaffold& scaffold, const std::string& name,
                    const std::shared_ptr<ModelState>& model, std::shared_ptr<State> state);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  void TrainingBegins() override { ThrowIfFailed(model_->CheckTensorsStay()); }

 private:
  void ResizeBuffers(const StateReader& reader) const;

  const std::shared_ptr<const ModelView> model_;
  const bool lend_;
  const std::shared_ptr<ProgramValues> values_;
};

}  // namespace convoy
