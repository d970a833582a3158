// Decides from which corpus each sample of a blend comes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"

namespace convoy {

// Turns weights into whole numbers without a common divisor. A weight of up to 12 decimal digits,
// counted from the first of the largest weight, keeps its exact share: 0.7 and 0.3 become 7 and 3.
absl::StatusOr<std::vector<int64_t>> WholeWeights(const std::vector<double>& weights);

// Returns the corpus of the next sample, given how many each has had. After n samples, every count
// is n times the corpus's share, rounded up or down. Checkpoints hold counts, so the choice must
// never change.
size_t NextOfBlend(const std::vector<int64_t>& weights, const std::vector<int64_t>& counts);

}  // namespace convoy
