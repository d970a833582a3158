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

// How gradients are grouped and sent for averaging. The options must be the same on every rank.
struct GradientSyncOptions {
  // The size at which a bucket of gradients is full. Toward the end of the backward pass, buckets
  // shrink to as little as an eighth of this.
  size_t bucket_bytes = 4 << 20;
  // Gradient compression: with kBF16 or kF16, 32-bit gradients are rounded to that type for
  // sending, which halves the traffic.
  std::optional<DType> wire_dtype;
};

// Averages gradients in place, for a program that has its own optimizer. In each backward pass,
// call Begin, then SetReady for each gradient, then Finish.
//
// A gradient is any range of memory, such as one layer's part of a flat buffer. All must be in host
// memory, or all on the GPU. Neighboring gradients of one dtype form a bucket, whose all-reduce
// starts as soon as it and all earlier buckets are ready. So the order is the same on every rank,
// however the gradients arrive.
//
// Every rank makes the same calls of Begin and Finish, and one sync must finish before another
// begins. Not thread-safe.
class GradientSync {
 public:
  // What Finish found out about the averaged gradients.
  struct Outcome {
    // False if a NaN or an infinity was found in them.
    bool finite = true;
    // False if they were not checked, because they are on a GPU and Begin got `check` = false.
    bool checked = true;
  };

  // `gradients` has each gradient's type and shape, in the order in which they usually become
  // ready: last layer first.
  explicit GradientSync(std::vector<TensorSpec> gradients, const GradientSyncOptions& options = {});
  GradientSync(GradientSync&& other) noexcept;
  GradientSync& operator=(GradientSync&& other) noexcept;
  ~GradientSync();

  // Starts the averaging for one backward pass. `weight` is this rank's weight in the mean, such as
  // its number of samples, and may be 0.
  //
  // `check` says whether to look for NaNs and infinities in gradients on a GPU, which makes Finish
  // wait for the GPU. Pass Step::checks_gradients() on every rank to wait only when a guard needs
  // the answer. Gradients in host memory are always checked.
  void Begin(Communicator& communicator, double weight = 1, bool check = true);

  // Hands over gradient `index`. Call it once for each gradient, and leave the memory alone until
  // Finish or Abandon returns. For a gradient that this rank did not compute, pass zeros and `used`
  // = false. A gradient on a GPU is ready as soon as the kernel that writes it has been launched on
  // the view's stream.
  void SetReady(size_t index, const TensorView& gradient, bool used = true);

  // Waits until every gradient is averaged. On a GPU it makes the gradients' streams wait instead.
  // The outcome is the same on all ranks.
  absl::StatusOr<Outcome> Finish();
  // Whether any rank computed gradient `index`. Valid after Finish.
  bool was_used(size_t index) const;

  // Call it in place of Finish after an error. It waits until the buckets that have started no
  // longer use their memory.
  void Abandon();

 private:
  std::unique_ptr<BucketSync> buckets_;
};

}  // namespace convoy
