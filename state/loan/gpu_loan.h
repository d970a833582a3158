// Copies the lent tensors on a GPU, on a stream of their own, while the next step computes.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/core/tensor.h"
#include "core/internal/gpu.h"
#include "core/internal/mutex.h"

namespace convoy {

class PinnedBuffer;

// Returns zeroed pinned memory for the partial sums of a float tensor. Equal sums stand for equal
// tensors, where a GPU has to compare them.
absl::StatusOr<std::span<double>> TakeSums(PinnedBuffer& pinned, Gpu& gpu, const TensorSpec& spec);
absl::Status QueueSums(Gpu& gpu, const ConstTensorView& tensor, std::span<double> sums,
                       GpuStream stream);

// Nothing can stop a kernel that the program launches on a watched tensor's raw pointer. So the
// tensor is summed on its own stream as the loan begins, which reads the GPU's memory and is much
// faster than a copy to the host. If the copy has other sums, such a kernel has torn it.
class GpuLoan {
 public:
  // The memory that the fields after `view` point to is pinned.
  struct Tensor {
    ConstTensorView view;
    std::byte* copy = nullptr;          // This is null if only another rank copies the tensor.
    std::span<double> sums_to_compare;  // The ranks compare these, unless the span is empty.
    std::span<double> sums_before;      // These two are empty unless a watched tensor is copied.
    std::span<double> sums_of_copy;
  };

  GpuLoan(std::vector<Tensor> tensors, std::shared_ptr<CUstream_st> stream);

  // Queues all the work. Call it once, before any other method.
  absl::Status Begin(Gpu& gpu);
  GpuStream stream() const { return stream_.get(); }

  // Makes the work that is queued on `stream` from now on wait until the tensors have been read.
  // Thread-safe.
  absl::Status Precede(GpuStream stream);

  // Whether the work on stream() is known to have finished. Thread-safe.
  bool HasFinished() const;
  // Whether no copy is torn. Call it once the work has finished.
  bool IsIntact() const;

 private:
  absl::Status FollowWrites(Gpu& gpu);
  absl::Status QueueReads(Gpu& gpu) const;
  absl::Status QueueChecks(Gpu& gpu) const;

  const std::vector<Tensor> tensors_;
  const std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<GpuEvent> all_read_;
  std::shared_ptr<GpuEvent> all_done_;
  Mutex mutex_;
  // Whether each of the tensors' own streams already waits. Other streams are not remembered, since
  // the program may destroy one and get the same handle for a new one.
  std::map<GpuStream, bool> waits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace convoy
