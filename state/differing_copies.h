// Replicated state whose copies differ between the ranks, although they should not.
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

// A checkpoint has the chief's copy of such a tensor as the replicated one, and under the same name
// a per-rank tensor for each worker whose copy is different. So a resume on as many ranks is exact.
//
// One object serves all saves of a Saver. Every rank makes the same calls, and never two at once.
class DifferingCopies {
 public:
  explicit DifferingCopies(Logger& log) : log_(log) {}

  // The large tensors that have differed so far, of which every rank must keep a copy.
  const std::set<std::string>& large_ones() const { return large_ones_; }

  // Before the state changes again. Returns whether it has found more large ones on the host, so
  // that the snapshot must be taken again. Those on a GPU are not ready yet.
  absl::StatusOr<bool> FindMoreLargeOnes(Agreement& ranks, const Snapshot& snapshot);

  // Once the snapshot's copies are complete: what this rank has to write. Fails for a tensor that
  // differs, and of which the ranks have kept no copies.
  absl::StatusOr<std::vector<TensorPart>> PartsToWrite(Agreement& ranks, const Snapshot& snapshot);

 private:
  Logger& log_;
  std::set<std::string> large_ones_;
  bool has_warned_ = false;
};

}  // namespace convoy
