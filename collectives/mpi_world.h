#pragma once

#include <memory>
#include <string>

#include "collectives/world.h"

namespace convoy {

// Starts MPI unless the program has; then it is also the program that finalizes it.
absl::StatusOr<std::unique_ptr<World>> JoinMpiWorld();

bool MpiHasStarted();
std::string MpiLibraryName();

}  // namespace convoy
