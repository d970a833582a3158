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

// What a GradientSync does, whose contract holds here too. After its first pass, it allocates
// nothing for gradients on the host.
class BucketSync {
 public:
  // What is averaged of each gradient. With kOwnSlice, the rest of it is left undefined.
  enum class Extent : uint8_t { kWhole, kOwnSlice };

  BucketSync(std::vector<TensorSpec> gradients, const GradientSyncOptions& options, Extent extent);

  size_t buckets() const { return buckets_.size(); }

  void Begin(Communicator& communicator, double weight, bool check);
  void SetReady(size_t index, const TensorView& gradient, bool used);
  void SetReady(size_t index, const Memory& gradient, bool used);
  bool is_ready(size_t index) const { return gradients_.at(index).has_value(); }
  // Returns whether they are finite.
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
    std::vector<uint16_t> narrowed;  // Host gradients in the wire's dtype.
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

  // Of the current pass.
  CollectiveEngine* engine_ = nullptr;
  std::shared_ptr<void> turn_;
  double weight_ = 1;
  bool check_ = false;
  bool was_checked_ = true;
  std::vector<std::optional<Memory>> gradients_;
  std::vector<std::byte> flags_;  // One bit "used" for each gradient, then "not finite".
  size_t started_ = 0;
  absl::Status misuse_;
};

}  // namespace convoy
