// A consistent copy of a model's weights for threads that run beside its training, such as actors
// in reinforcement learning.
#pragma once

#include <cstdint>
#include <memory>

#include "convoy/core/every.h"
#include "convoy/session_manager/scaffold.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace convoy {

// A copy of a model's parameters and buffers as they were between two steps. The first copy is
// taken when a session's state is ready, before any thread starts. After each step that is due, a
// new one is taken as the next step begins. It is not saved in checkpoints.
//
// It is thread-safe, and cheap to copy. On a GPU, all threads must use the same stream.
class WeightSnapshot {
 public:
  // Starts taking snapshots of `model`, which must already be on its device and must not replace
  // its tensors later. A period in time follows this rank's training time.
  static absl::StatusOr<WeightSnapshot> Create(Scaffold& scaffold, const torch::nn::Module& model,
                                               Every every = {.steps = 1});

  // The global step after which the weights were copied. It may decrease after a recovery.
  int64_t step() const;

  // Copies the weights into a model of the same architecture, on any device, and returns their
  // step.
  absl::StatusOr<int64_t> CopyInto(torch::nn::Module& model) const;

 private:
  class Copies;
  explicit WeightSnapshot(std::shared_ptr<const Copies> copies);

  std::shared_ptr<const Copies> copies_;
};

}  // namespace convoy
