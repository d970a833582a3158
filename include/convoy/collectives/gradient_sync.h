// Averages gradients over the ranks while the backward pass is still producing them.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/collectives/communicator.h"
#include "convoy/core/tensor.h"

namespace convoy {

class BucketSync;

// The same on every rank.
struct GradientSyncOptions {
  // A bucket is full at this size. Toward the end of the pass, it is down to an eighth of it.
  size_t bucket_bytes = 4 << 20;
  // kBF16 or kF16: 32-bit gradients are rounded to it for the journey, which halves the traffic.
  std::optional<DType> wire_dtype;
};

// Neighbouring gradients of one dtype form a bucket. A bucket starts as soon as it and all before
// it are ready, so the order is the same on every rank however the gradients arrive. Gradients are
// averaged where they lie: all on the host, or all on the GPU. A gradient is any range of memory,
// such as one layer's part of a flat buffer.
//
// Every rank makes the same calls of Begin and Finish, and one sync finishes before another begins.
// Not thread-safe.
class GradientSync {
 public:
  struct Outcome {
    bool finite = true;   // No NaN or infinity was found in the averaged gradients.
    bool checked = true;  // False if they are on a GPU, and Begin was told not to look.
  };

  // List the gradients in the order in which they tend to become ready: last layer first.
  explicit GradientSync(std::vector<TensorSpec> gradients, const GradientSyncOptions& options = {});
  GradientSync(GradientSync&& other) noexcept;
  GradientSync& operator=(GradientSync&& other) noexcept;
  ~GradientSync();

  // `weight` is this rank's share in the mean, such as its number of samples. It may be 0.
  // Checking gradients on a GPU makes Finish wait for it. To run ahead where no guard asks, pass
  // Step::checks_gradients() as `check`, on every rank. Those on the host are always checked.
  void Begin(Communicator& communicator, double weight = 1, bool check = true);

  // Once for each gradient. The memory belongs to the sync until Finish or Abandon returns. For a
  // gradient that this rank did not compute, pass zeros and `used` = false. One on a GPU is ready
  // as soon as the kernel that writes it has been launched on the view's stream.
  void SetReady(size_t index, const TensorView& gradient, bool used = true);

  // Waits until every gradient is averaged; on a GPU, makes the gradients' streams wait. The
  // outcome is the same on all ranks.
  absl::StatusOr<Outcome> Finish();
  // After Finish: whether any rank computed the gradient.
  bool was_used(size_t index) const;

  // Instead of Finish, after a failure: waits until the buckets that have started are over.
  void Abandon();

 private:
  std::unique_ptr<BucketSync> buckets_;
};

}  // namespace convoy
