// A model's weights for threads that run beside its training, such as a learner's actors.
#pragma once

#include <cstdint>
#include <memory>

#include "convoy/core/every.h"
#include "convoy/session_manager/scaffold.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace convoy {

// A copy of a model's parameters and buffers as they were between two steps. It is taken when a
// session has its state, before any thread starts, and then as of each step that is due, when the
// next begins. Time is this rank's training time. It is not in the checkpoint.
//
// Cheap to copy, and thread-safe. On a GPU, all threads must use one stream.
class WeightSnapshot {
 public:
  // The model keeps its tensors, and is on its device by now.
  static absl::StatusOr<WeightSnapshot> Create(Scaffold& scaffold, const torch::nn::Module& model,
                                               Every every = {.steps = 1});

  // The global step that the weights are of. A recovery may take it back.
  int64_t step() const;

  // Fills a model of the same kind, on any device, and returns the step.
  absl::StatusOr<int64_t> CopyInto(torch::nn::Module& model) const;

 private:
  class Copies;
  explicit WeightSnapshot(std::shared_ptr<const Copies> copies);

  std::shared_ptr<const Copies> copies_;
};

}  // namespace convoy
