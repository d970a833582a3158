// Choosing the checkpoint to go on from.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "checkpoint/page_buffer.h"
#include "session_manager/run_access.h"

namespace convoy {

class Scaffold;

// Every rank calls it. Does the work of Saver::Restore, and uses `buffer` until it returns.
absl::StatusOr<std::optional<int64_t>> Resume(Scaffold& scaffold, RunAccess& run,
                                              PageBuffer& buffer);

}  // namespace convoy
