#pragma once

#include <mpi.h>

#include <memory>

#include "collectives/control_channel.h"

namespace convoy {

// A channel over `comm`, which nothing else may use. Destroying it gives its last messages a second
// to leave, so do that before MPI is finalized.
std::unique_ptr<ControlChannel> MakeMpiControlChannel(MPI_Comm comm);

}  // namespace convoy
