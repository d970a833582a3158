// Resumes a run from its newest snapshot in memory, through the loader that reads checkpoints.
#pragma once

#include <cstdint>
#include <optional>

#include "checkpoint/internal/page_buffer.h"
#include "convoy/session_manager/job.h"
#include "keeper/internal/keepers.h"
#include "state/internal/state_list.h"

namespace convoy {

struct ResumedFromMemory {
  int64_t step = 0;
  std::optional<int64_t> checkpoint_step;  // That of the newest checkpoint on disk, if any.
};

// Every rank calls it. Returns nothing if there is no valid snapshot or if it cannot be read whole,
// and no State has then been touched. `offer` is the chief's reply from Keepers::Resume. It uses
// `buffer` only until it returns.
absl::StatusOr<std::optional<ResumedFromMemory>> ResumeFromMemory(Job& job, const StateList& list,
                                                                  Keepers& keepers,
                                                                  wire::KeeperReply offer,
                                                                  PageBuffer& buffer);

}  // namespace convoy
