// Decides in which steps a session takes a snapshot in memory, and when that snapshot counts.
#pragma once

#include "convoy/monitored/hook.h"
#include "convoy/session_manager/saver.h"

namespace convoy {

// Every rank calls it at the end of each step's SaveStep. `is_saved` says that the step was due for
// a checkpoint. It does nothing unless the job takes snapshots.
absl::Status TendSnapshots(HookContext& context, Saver& saver, bool is_saved);

}  // namespace convoy
