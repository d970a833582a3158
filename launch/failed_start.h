#pragma once

#include "core/internal/failure.h"
#include "launch/mpirun.h"

namespace convoy {

// For an attempt in which mpirun has not started every agent: it has ended, or has taken longer
// than `timeout` and is ended now. It seldom says which host it cannot reach, so each is tried
// alone.
Failure ExplainFailedStart(Mpirun& mpirun, const MpirunOptions& options, const HostList& placement,
                           absl::Duration timeout);

}  // namespace convoy
