// Takes a warm start's tensors from the chief, which alone reads the source, to the ranks that hold
// slices of them. The tensors travel one at a time, and each rank keeps only its slice.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "collectives/internal/agreement.h"
#include "convoy/session_manager/job.h"

namespace convoy {

// The chief's side of one warm start. The workers must be inside FinishWarmStarts. They hear
// nothing of a warm start that fills no sliced weight. Not thread-safe.
class SliceSender {
 public:
  explicit SliceSender(Job& job) : ranks_(job.communicator()) {}

  // Adds the workers' slices of the named weight to `whole`, which must hold the chief's slice, and
  // zeros around it.
  absl::Status Gather(const std::string& name, std::span<std::byte> whole);

  // Has each worker set aside its slice of `whole`, for each of the names.
  absl::Status Send(const std::vector<std::string>& names, std::span<std::byte> whole);

  // Ends the warm start. If `own` is OK, the workers hand their slices to their states, and
  // otherwise they drop them. Returns `own` if that is an error, or else the workers' outcome.
  absl::Status Finish(const absl::Status& own);

 private:
  absl::Status Order(const std::vector<std::string>& names, size_t size, bool gathers);

  Agreement ranks_;
  bool has_begun_ = false;
};

}  // namespace convoy
