#pragma once

#include <mpi.h>

#include <memory>

#include "collectives/fabric.h"

namespace convoy {

// A fabric over `comm`, which nothing else may use, then or later: after an abandoned round a
// communicator gives wrong results. Destroying the fabric makes no MPI call.
std::unique_ptr<Fabric> MakeMpiFabric(MPI_Comm comm);

}  // namespace convoy
