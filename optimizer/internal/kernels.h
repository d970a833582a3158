// The operations that an update is made of, on either the host or a GPU. The optimizers are written
// in terms of these, so both devices run the same plan.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "collectives/internal/memory.h"
#include "convoy/session_manager/job.h"
#include "core/internal/update_step.h"

namespace convoy {

// Calls task(0) to task(count - 1) on the rank's threads, and returns when all are done.
using ParallelFor = std::function<void(size_t count, absl::FunctionRef<void(size_t)> task)>;

// On a GPU, every method but Allocate only queues work. The results do not depend on the number of
// the host's threads. Only the thread that runs the steps may use it.
class Kernels {
 public:
  // `place` is the GPU, or nullopt for the host. Without `threads`, the host starts threads of its
  // own for large tensors. `job` must outlive the result.
  static absl::StatusOr<std::shared_ptr<Kernels>> Create(Job& job, std::optional<OnGpu> place,
                                                         ParallelFor threads = nullptr);
  virtual ~Kernels() = default;

  // The GPU and the stream on which work is queued, or nullopt for the host.
  const std::optional<OnGpu>& place() const { return place_; }
  // Changes the stream. `place` must be on the same device.
  void set_place(const std::optional<OnGpu>& place) { place_ = place; }

  virtual absl::StatusOr<std::shared_ptr<std::byte>> Allocate(size_t bytes) = 0;
  virtual absl::Status Zero(std::span<std::byte> bytes) = 0;

  // How many doubles of scratch memory Measure needs.
  virtual size_t scratch_size() const = 0;
  // Fills the first elements of `out` as Conclusion::measured describes. Its last scratch_size()
  // elements are the scratch memory.
  virtual absl::Status Measure(std::span<const MeasuredPiece> pieces, std::span<double> out) = 0;
  // Does the same, but puts the sum of the squares into `sum`, where it does not depend on how the
  // tensors are sliced. It needs no scratch memory.
  virtual absl::Status MeasureExactly(std::span<const MeasuredPiece> pieces, std::span<double> out,
                                      ExactSum* sum) = 0;
  virtual absl::Status Conclude(const Conclusion& conclusion) = 0;
  virtual absl::Status Update(const UpdateStep& step) = 0;
  virtual absl::Status UndoIfSkipped(std::span<const UndonePiece> pieces,
                                     const GradientVerdict* verdict) = 0;

 private:
  std::optional<OnGpu> place_;
};

}  // namespace convoy
