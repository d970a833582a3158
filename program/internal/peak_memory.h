// Measures the most memory that a training program has needed.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "convoy/session_manager/job.h"

namespace convoy::program {

// Returns the largest peak of any rank. A rank's peak is `on_gpu` if that is set, and otherwise the
// largest resident size that its process has had. Every rank calls it, outside a step.
absl::StatusOr<int64_t> PeakBytes(Job& job, std::optional<int64_t> on_gpu);

}  // namespace convoy::program
