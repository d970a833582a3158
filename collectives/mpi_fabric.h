// A Fabric that sends its messages with non-blocking MPI calls.

#pragma once

#include <mpi.h>

#include <memory>

#include "collectives/fabric.h"

namespace convoy {

// Returns a fabric over `comm`. Nothing else may use `comm`, even after the fabric is gone, since
// an MPI communicator gives wrong results after an abandoned round. Destroying the fabric makes no
// MPI call.
std::unique_ptr<Fabric> MakeMpiFabric(MPI_Comm comm);

}  // namespace convoy
