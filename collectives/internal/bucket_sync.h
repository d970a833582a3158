// Averages gradients in buckets. This is the implementation of GradientSync, with extensions for
// the rest of the library.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/internal/memory.h"
#include "convoy/collectives/gradient_sync.h"

namespace convoy {

class CollectiveEngine;
struct Collective;

// The contract of GradientSync applies to this class too, including its rules on ranks and threads.
// After the first pass, it allocates no memory for gradients that are on the host.
class BucketSync {
 public:
  // Which part of each gradient is averaged. With kOwnSlice, a rank gets the mean of its own
  // RankSlice, and the rest of the gradient is left undefined.
  enum class Extent : uint8_t { kWhole, kOwnSlice };

  BucketSync(std::vector<TensorSpec> gradients, const GradientSyncOptions& options, Extent extent);

  size_t buckets() const { return buckets_.size(); }

  void Begin(Communicator& communicator, double weight, bool check);
  void SetReady(size_t index, const TensorView& gradient, bool used);
  void SetReady(size_t index, const Memory& gradient, bool used);
  bool is_ready(size_t index) const { return gradients_.at(index).has_value(); }
  // Waits for all buckets. Returns false if any rank found a NaN or an infinity in the result.
  absl::StatusOr<bool> Finish();
  bool was_used(size_t index) const;
  bool was_checked() const { return was_checked_; }
  void Abandon();

 private:
  struct Bucket {
    size_t begin = 0;
    size_t end = 0;
    size_t missing = 0;
    std::shared_ptr<Collective> collective;
    Work work;
    std::vector<uint16_t> narrowed;  // Holds host gradients after conversion to the wire dtype.
  };

  void Refuse(size_t index, absl::string_view problem);
  void Start(Bucket& bucket);
  void AddNarrowed(Bucket& bucket);
  void Widen(const Bucket& bucket) const;
  absl::StatusOr<bool> AwaitBuckets();
  void SetFlag(size_t index) { flags_[index / 8] |= std::byte{1} << (index % 8); }

  const std::vector<TensorSpec> specs_;
  const GradientSyncOptions options_;
  const Extent extent_;
  std::vector<Bucket> buckets_;
  uint32_t layout_ =
      0;  // A checksum of all buckets, which the first one's header carries on a GPU.

  // The remaining fields describe the current pass, from Begin to Finish.
  CollectiveEngine* engine_ = nullptr;
  std::shared_ptr<void> turn_;
  double weight_ = 1;
  bool check_ = false;
  bool was_checked_ = true;
  std::vector<std::optional<Memory>> gradients_;
  // A "used" bit for each gradient, followed by one "not finite" bit.
  std::vector<std::byte> flags_;
  size_t started_ = 0;
  bool has_leader_ = false;
  absl::Status misuse_;
};

}  // namespace convoy
