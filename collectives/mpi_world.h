// A World whose ranks are the processes of an MPI job.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "collectives/internal/world.h"

namespace convoy {

// Starts MPI unless the program has; then it is also the program that finalizes it. `communicator`
// is a Fortran handle; by default that of MPI_COMM_WORLD.
absl::StatusOr<std::unique_ptr<World>> JoinMpiWorld(std::optional<int> communicator);

bool MpiHasStarted();
int MpiWorldSize();

}  // namespace convoy
