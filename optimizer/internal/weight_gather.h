// The end of a sharded update, in which every rank gets the slices that the others have updated.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "collectives/internal/memory.h"
#include "convoy/collectives/gradient_sync.h"

namespace convoy {

// The weights travel in groups, so that a forward pass can begin when the first group has arrived.
// Only the thread that runs the steps may use it.
class WeightGather {
 public:
  // A group is several buckets large, since only the first one's time is exposed.
  explicit WeightGather(const GradientSyncOptions& options)
      : group_bytes_(kBucketsInGroup * options.bucket_bytes) {}

  // Starts the gather of `weights`, which are in the order in which a forward pass needs them.
  // Every rank calls it, after any earlier gather has been awaited.
  void Start(Communicator& ranks, std::span<const Memory> weights);

  size_t groups() const { return groups_.size(); }
  // The index in `weights` that follows the group's last tensor.
  size_t end_of(size_t group) const { return groups_.at(group).end; }

  // These return when the weights may be used. On a GPU, they only make the weights' stream wait.
  absl::Status Await(size_t group) { return groups_.at(group).work.Wait(); }
  absl::Status AwaitAll();

 private:
  static constexpr size_t kBucketsInGroup = 8;

  struct Group {
    size_t end = 0;
    Work work;
  };

  size_t group_bytes_;
  std::vector<Group> groups_;
};

}  // namespace convoy
