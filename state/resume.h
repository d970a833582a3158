// Resumes a run from its newest good checkpoint. The chief picks the checkpoint, a CheckpointLoader
// verifies it and distributes it to all ranks, and RestoreStates passes its tensors to the
// program's states.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/internal/page_buffer.h"
#include "state/checkpoint_loader.h"
#include "state/internal/state_list.h"
#include "state/run_access.h"

namespace convoy {

// Every rank calls it. Returns the restored step, or nullopt if the run has no checkpoint. It uses
// `buffer` only until it returns.
absl::StatusOr<std::optional<int64_t>> Resume(Job& job, const StateList& list, RunAccess& run,
                                              PageBuffer& buffer);

// Restores the states from what `loader` has verified, and warns about settings that have changed.
// Every rank calls it. See LoadedState::origin.
absl::Status ApplyLoaded(Job& job, const StateList& list, Agreement& ranks,
                         CheckpointLoader& loader, std::string origin);

}  // namespace convoy
