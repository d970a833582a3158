// The file that `convoy rollback` keeps for as long as it renames checkpoints. If the command is
// killed, the newest one that is left is a step that nobody has chosen, so no job may start there.
#pragma once

#include <filesystem>

#include "checkpoint/internal/run_directory.h"

namespace convoy {

// The file holds the step to go back to, in decimal. It lies among the checkpoints, so that it goes
// when they are removed. Only the holder of the RunDirectory may use it.
inline std::filesystem::path RollbackMarker(const RunPaths& paths) {
  return paths.checkpoints() / "unfinished-rollback";
}

}  // namespace convoy
