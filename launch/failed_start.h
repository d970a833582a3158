#pragma once

#include "launch/mpirun.h"
#include "session_manager/verdict.h"

namespace convoy {

// For an attempt in which mpirun has not started every agent: it has ended, or has taken longer
// than `timeout` and is ended now. It seldom says which host it cannot reach, so each is tried
// alone.
Verdict ExplainFailedStart(Mpirun& mpirun, const MpirunOptions& options, const HostList& placement,
                           absl::Duration timeout);

}  // namespace convoy
