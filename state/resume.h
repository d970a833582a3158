// A restore, from top to bottom: the chief picks the newest checkpoint, a CheckpointLoader checks
// it and brings it to all ranks, and RestoreStates hands its tensors to the program's states.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "checkpoint/internal/page_buffer.h"
#include "state/internal/state_list.h"
#include "state/run_access.h"

namespace convoy {

// Every rank calls it. Does the work of Saver::Restore, and uses `buffer` until it returns.
absl::StatusOr<std::optional<int64_t>> Resume(Job& job, const StateList& list, RunAccess& run,
                                              PageBuffer& buffer);

}  // namespace convoy
