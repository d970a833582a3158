// A trial of NCCL at start-up.
#pragma once

#include "absl/status/status.h"
#include "convoy/collectives/communicator.h"

namespace convoy {

// Runs each collective that a step uses, at the size of a bucket of gradients, and checks the
// results. NCCL picks its algorithm by the size, and connects each algorithm when it is first used.
// So the trial moves those delays to the start, and finds a broken path before it corrupts a run.
// Every rank calls it, once the communicator has its GPU.
absl::Status TryNccl(Communicator& ranks);

}  // namespace convoy
