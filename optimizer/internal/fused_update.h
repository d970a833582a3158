// The second half of an update: steps SGD or Adam on a list of tensors, with a few kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "convoy/optimizer/sharded_optimizer.h"
#include "optimizer/internal/gradient_check.h"
#include "optimizer/internal/kernels.h"

namespace convoy {

// Returns how many moments the rule keeps for each weight: 0 to 3.
size_t CountMoments(const UpdateRule& rule);

// Returns the type of the moments of weights that have the type `weights`.
inline DType MomentTypeOf(DType weights) { return weights == DType::kF64 ? weights : DType::kF32; }

// The kernels obey the verdict of a GradientCheck, and so do nothing if the gradients are not
// finite. The host does not wait to learn that. It counts each update as if it were made, and takes
// the count back when the verdict has arrived. Only the thread that runs the steps may use it.
class FusedUpdate {
 public:
  // One tensor, or this rank's slice of one. All its arrays have their elements in the same order.
  struct Target {
    size_t index = 0;  // Identifies the tensor, and is below the constructor's `tensors`.
    // How many updates have used the tensor's moments, this one included.
    int64_t number = 0;
    Memory weights;
    const std::byte* gradient = nullptr;  // It has the weights' type.
    std::byte* master = nullptr;          // Optional, for 16-bit weights.
    std::array<void*, 3> moments{};       // Of the type that MomentTypeOf gives.
  };

  // `take_back` is called with the index of each tensor whose number counted an update that was
  // skipped.
  FusedUpdate(std::shared_ptr<Kernels> kernels, std::shared_ptr<const GradientCheck> check,
              size_t tensors, std::function<void(size_t index)> take_back);

  // After each run of the check, call Begin, then count and Add each target, and then call End.
  // `unscales` is false if the caller has already divided the gradients by the loss scale.
  absl::Status Begin(bool unscales = true);
  // Targets whose weights share memory are updated one after the other.
  void Add(const UpdateRule& rule, const Target& target);
  absl::Status End();

  // Waits for the verdicts of all updates so far, so that the counts are right.
  absl::Status Settle();
  // Forgets those updates instead. Call it when the counts have been restored.
  void Forget();

 private:
  // An update whose verdict the host has not read.
  struct Unsettled {
    int64_t run = 0;  // The run of the check that it obeys, or 0 if this holds no update.
    Readback verdict;
    std::vector<size_t> counted;
  };

  absl::Status Settle(Unsettled& update);
  bool WeightsOverlap();

  const std::shared_ptr<Kernels> kernels_;
  const std::shared_ptr<const GradientCheck> check_;
  const std::function<void(size_t)> take_back_;

  Unsettled previous_;
  Unsettled current_;
  std::vector<int64_t> counts_in_previous_;  // How often `previous_` has counted each tensor.
  bool unscales_ = true;
  std::vector<std::pair<UpdateStep::Settings, UpdateStep::Piece>> added_;
  std::vector<std::span<std::byte>> weights_;
  UpdateStep batch_;
};

}  // namespace convoy
