// The record of training time that a checkpoint stores, so that a resumed run keeps its schedule.
#pragma once

#include <array>
#include <cstdint>

namespace convoy {

// The total nanoseconds that a run had spent in steps at the end of each of its last three steps,
// oldest first. There are three because a hook whose period is in seconds sees the time up to two
// steps late. They are stored in the manifest and not as a tensor, since identical runs must save
// identical tensors.
using TrainingTimes = std::array<int64_t, 3>;

}  // namespace convoy
