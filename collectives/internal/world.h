// The ranks of a job and the ways between them: processes under MPI, or threads of one process.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "control/internal/control_channel.h"
#include "convoy/collectives/communicator.h"
#include "core/internal/activity.h"
#include "core/internal/cancellation.h"

namespace convoy {

struct Placement {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  std::string host;
  int own_cores = 1;   // That this rank may run on.
  int host_cores = 1;  // That any rank of this host may run on.
  // If the job has only some of the launcher's ranks: among all that it started on this host.
  std::optional<int> launched_local_rank;
  std::optional<int> launched_local_size;
};

struct Connection;

// How a communicator is tied into its job. Once `interrupt` is cancelled, every unfinished or later
// collective fails with its reason.
struct CommunicatorOptions {
  std::shared_ptr<const Cancellation> interrupt;
  std::shared_ptr<ActivityTracker> activity;
};

// A job has one communicator for its training thread, and one for saving in the background.
struct Communicators {
  Communicator training;
  Communicator background;
};

class World {
 public:
  virtual ~World() = default;

  virtual const Placement& placement() const = 0;

  // For a job that has no launcher to watch it. Every rank calls it, once, and all or none fail.
  virtual absl::StatusOr<ControlEnds> OpenControl() = 0;

  // Blocks until every rank has called it, and cannot be interrupted: call it only when all are
  // known to be coming, and none uses an earlier connection any more.
  Communicators Connect(const CommunicatorOptions& training, const CommunicatorOptions& background);

  // Last, when no fabric is in use. `together` means that every rank is known to call
  // it.
  virtual void Leave(bool together) = 0;

 private:
  virtual Connection ConnectFabrics() = 0;
};

// The ranks of the program's MPI communicator, given as its Fortran handle. Without one, the world
// that the launcher made, or a world of one if there was no launcher.
absl::StatusOr<std::unique_ptr<World>> JoinWorld(std::optional<int> mpi_communicator);

// One world for each rank, for use by threads. `ranks_per_host` makes them act as if on several
// hosts.
std::vector<std::unique_ptr<World>> MakeThreadWorlds(int size, int ranks_per_host = 0);

// How a communicator lies in MPI_COMM_WORLD.
struct MpiPart {
  bool is_whole = true;  // The same ranks in the same order.
  int chief = 0;         // The world's number for the communicator's rank 0.
};
// Fails if the handle is of no use for a job. Involves no other rank.
absl::StatusOr<MpiPart> DescribeMpiCommunicator(int communicator);

// Such as "Open MPI v5.0.8".
std::string MpiLibraryName();

}  // namespace convoy
