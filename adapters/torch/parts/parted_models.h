// What the models of a scaffold have in common when its run is computed in parts.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "adapters/torch/gradients/autograd_sync.h"
#include "adapters/torch/state/generator_state.h"
#include "convoy/input/sampler.h"
#include "convoy/torch/parts.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {

class BlockGradients;

// One DataParallel, as a loop over the parts sees it. What it refers to must outlive it.
struct PartedModel {
  // Where the gradients that the model holds have come from. A loop through one model may reach
  // others too, as a generator's loss reaches its critic.
  enum class Origin : uint8_t { kNone, kOwnLoop, kOtherLoop, kSeveralOtherLoops };

  // Fails unless the model's gradients are ready for an update.
  absl::Status CheckCanUpdate(const Step& step) const;
  // Drops the gradients that another model's loop has left, and fails if the model's own remain.
  absl::Status EndStep(const Step& step) const;

  std::string name;
  const NamedTensors& parameters;
  const NamedTensors& buffers;
  AutogradSync& sync;
  std::optional<DType> wire_dtype;
  bool is_sharded = false;
  std::function<at::Tensor(const at::Tensor&)> scale;
  std::function<void()> drop_gradients;  // It also sets `origin` to kNone.
  std::function<absl::Status()> share_buffers;
  BlockGradients* blocks = nullptr;  // It is null unless the model has sharded blocks.
  Origin origin = Origin::kNone;
};

struct PartedModels {
  int parts = 0;
  std::vector<PartedModel*> models;  // In the same order on every rank.
  const ScaffoldContents* scaffold = nullptr;
  std::shared_ptr<GeneratorState> generators;
  uint64_t machine = 0;  // A hash of the processor and the GPU that compute this rank's parts.
  bool has_warned_of_machines = false;
};

// Returns the loop over this rank's parts of `step`, whose gradients are meant for `model`. Without
// a number of parts, the rank's share of the batch is its one part. `sampler` may be null.
PartLoop MakePartLoop(PartedModels& all, PartedModel& model, Step& step, Sampler* sampler);

}  // namespace convoy
