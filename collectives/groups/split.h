// Makes sub-groups, and connects their ranks. All of it is done with ordinary collectives of a
// larger group, so a failure interrupts it like any other wait.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/collectives/communicator.h"

namespace convoy {

using Engines = std::vector<std::shared_ptr<CollectiveEngine>>;

// Implements Communicator::Split.
absl::StatusOr<Communicator> SplitGroup(Communicator& parent, int color, int key);

// These two are collectives of `over`, which must contain every rank of `groups`. Each rank passes
// the sub-groups that it holds, oldest first.
//
// ConnectOnHosts gives fabrics to groups that have none. A group that one of its ranks has
// destroyed stays without, and its collectives fail with an error that says so.
absl::Status ConnectOnHosts(Communicator& over, const Engines& groups);
// ConnectOnGpus gives each group an NCCL communicator, on the GPU transport of `over`.
absl::Status ConnectOnGpus(Communicator& over, const Engines& groups);

}  // namespace convoy
