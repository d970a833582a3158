#include "collectives/internal/world.h"

#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "collectives/engine.h"
#include "collectives/mpi_world.h"
#include "core/internal/environment.h"

namespace convoy {

Communicators World::Connect(const CommunicatorOptions& training,
                             const CommunicatorOptions& background) {
  Connection connection = ConnectFabrics();
  const auto make = [](Fabrics fabrics, const CommunicatorOptions& options) {
    return Communicator(std::make_shared<CollectiveEngine>(std::move(fabrics), options.interrupt,
                                                           options.activity));
  };
  return {.training = make(std::move(connection.training), training),
          .background = make(std::move(connection.background), background)};
}

absl::StatusOr<std::unique_ptr<World>> JoinWorld(std::optional<int> mpi_communicator) {
  // The first of these variables that is set counts, since mpirun may itself run inside a Slurm
  // step.
  const char* variable = nullptr;
  std::optional<int> launched;
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    variable = name;
    launched = IntFromEnvironment(name);
    if (launched) break;
  }
  const bool alone = launched ? *launched == 1 : !FromEnvironment("PMIX_RANK");
  if (alone && !mpi_communicator && !MpiHasStarted()) return std::move(MakeThreadWorlds(1).front());

  absl::StatusOr<std::unique_ptr<World>> world = JoinMpiWorld(mpi_communicator);
  if (!world.ok() || !launched || *launched == MpiWorldSize()) return world;
  return absl::FailedPreconditionError(absl::StrFormat(
      "The launcher started %d ranks (%s), but MPI sees %d. Launch with the mpirun of the MPI that "
      "this program was built with (%s), or with srun --mpi=pmix.",
      *launched, variable, MpiWorldSize(), MpiLibraryName()));
}

}  // namespace convoy
