// Detects and saves replicated tensors whose values differ between the ranks, although they should
// be the same.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/internal/data_file.h"
#include "collectives/internal/agreement.h"
#include "convoy/core/logger.h"
#include "state/snapshot.h"

namespace convoy {

// A checkpoint stores the chief's copy of such a tensor as the replicated one. Each worker whose
// copy differs adds a per-rank tensor of the same name, so a resume on equally many ranks is exact.
//
// One object serves all saves of a Saver. Every rank makes the same calls, and never two at once.
class DifferingCopies {
 public:
  explicit DifferingCopies(Logger& log) : log_(log) {}

  // Returns the names of the large tensors that have differed so far. Usually only one rank copies
  // a large tensor into its snapshot, but every rank must copy these.
  const std::set<std::string>& large_ones() const { return large_ones_; }

  // Compares the large tensors in host memory, and adds those that differ to large_ones(). Returns
  // whether it has added any, which every rank must then copy, so call it before they change. Lent
  // tensors count as equal until the snapshot's copies are complete.
  absl::StatusOr<bool> FindMoreLargeOnes(Agreement& ranks, const Snapshot& snapshot);

  // Returns whether a large watched tensor on the GPU differs between the ranks. It may then have
  // been written while they summed it. Call it once the snapshot's copies are complete.
  static absl::StatusOr<bool> WatchedOnesDiffer(Agreement& ranks, const Snapshot& snapshot);

  // Returns the tensors and shards that this rank must write. Call it once the snapshot's copies
  // are complete. It fails if a tensor differs between the ranks and not every rank has copied it.
  absl::StatusOr<std::vector<TensorPart>> PartsToWrite(Agreement& ranks, const Snapshot& snapshot);

 private:
  Logger& log_;
  std::set<std::string> large_ones_;
  bool has_warned_ = false;
};

}  // namespace convoy
