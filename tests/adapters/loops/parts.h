// Programs that train in parts. loops_test.cc runs them on several numbers of ranks.
#pragma once

#include <cstdint>
#include <filesystem>

#include "convoy/session_manager/job.h"

namespace convoy::test::loops {

// Trains every program up to `last_step`, each in a run directory of its own in `folder`. The
// settings that must not matter, such as the sharding and recomputation, follow from the number of
// ranks and the last step.
void TrainInParts(Job& job, const std::filesystem::path& folder, int64_t last_step);

}  // namespace convoy::test::loops
