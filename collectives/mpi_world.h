#pragma once

#include <memory>
#include <optional>
#include <string>

#include "collectives/world.h"

namespace convoy {

// Starts MPI unless the program has; then it is also the program that finalizes it. `communicator`
// is a Fortran handle; by default that of MPI_COMM_WORLD.
absl::StatusOr<std::unique_ptr<World>> JoinMpiWorld(std::optional<int> communicator);

// How a communicator lies in MPI_COMM_WORLD.
struct MpiPart {
  bool is_whole = true;  // The same ranks in the same order.
  int chief = 0;         // The world's number for the communicator's rank 0.
};
// Fails if the handle is of no use for a job. Involves no other rank.
absl::StatusOr<MpiPart> DescribeMpiCommunicator(int communicator);

bool MpiHasStarted();
int MpiWorldSize();
std::string MpiLibraryName();

}  // namespace convoy
