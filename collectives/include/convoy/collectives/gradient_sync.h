// Averages gradients over the ranks while the backward pass is still producing them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/collectives/communicator.h"
#include "convoy/core/tensor.h"

namespace convoy {

// Neighbouring gradients of one dtype form a bucket. A bucket starts as soon as it and all before
// it are ready, so the order is the same on every rank however the gradients arrive. Gradients are
// averaged where they lie, and the result does not depend on the buckets.
//
// Every rank makes the same calls of Begin and Finish, and one sync finishes before another begins.
// Not thread-safe.
class GradientSync {
 public:
  static constexpr size_t kDefaultBucketBytes = 4 << 20;

  struct Outcome {
    bool finite = true;      // No averaged gradient holds a NaN or an infinity.
    std::vector<bool> used;  // By gradient: whether any rank computed it.
  };

  // List the gradients in the order in which they tend to become ready: last layer first.
  explicit GradientSync(std::vector<TensorSpec> gradients,
                        size_t bucket_bytes = kDefaultBucketBytes);

  // `weight` is this rank's share in the mean, such as its number of samples. It may be 0.
  void Begin(Communicator& communicator, double weight = 1);

  // Once for each gradient. The memory belongs to the sync until Finish or Abandon returns. For a
  // gradient that this rank did not compute, pass zeros and `used` = false.
  void SetReady(size_t index, const TensorView& gradient, bool used = true);
  bool is_ready(size_t index) const { return views_.at(index).has_value(); }

  // Waits until every gradient is averaged. The outcome is the same on all ranks.
  absl::StatusOr<Outcome> Finish();

  // Instead of Finish, after a failure: waits until the buckets that have started are over.
  void Abandon();

 private:
  struct Bucket {
    size_t begin = 0;
    size_t end = 0;
    size_t missing = 0;
    std::shared_ptr<Collective> collective;
    Work work;
  };

  void StartReadyBuckets();

  std::vector<TensorSpec> specs_;
  std::vector<Bucket> buckets_;

  // Of the current pass.
  Communicator* communicator_ = nullptr;
  std::shared_ptr<void> turn_;
  double weight_ = 1;
  std::vector<std::optional<TensorView>> views_;
  std::vector<uint8_t> flags_;  // One "used" for each gradient, then "not finite".
  size_t started_ = 0;
  absl::Status misuse_;
};

}  // namespace convoy
