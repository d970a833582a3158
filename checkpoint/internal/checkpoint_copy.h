// Writes a checkpoint that exists elsewhere, such as in another run or in memory, into a run
// directory.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "checkpoint/internal/checkpoint_reader.h"
#include "checkpoint/internal/run_directory.h"
#include "core/internal/file_system.h"

namespace convoy {

// Stages and commits a copy of what `reader` reads, and checks every byte against its checksum on
// the way. It calls `check` before each chunk, and gives up if that fails. After an error nothing
// is left of the copy. It deletes no other checkpoint.
absl::Status CommitCopy(
    CheckpointReader& reader, FileSystem& files, RunDirectory& directory,
    const std::function<absl::Status()>& check = [] { return absl::OkStatus(); });

}  // namespace convoy
