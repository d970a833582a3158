#pragma once

#include <array>
#include <cstdint>

namespace convoy {

// The nanoseconds that a run had spent in steps by the end of each of its last three, oldest first.
// Periods in seconds follow them up to two steps late. They are no tensor, since equal runs must
// have equal tensors.
using TrainingTimes = std::array<int64_t, 3>;

}  // namespace convoy
