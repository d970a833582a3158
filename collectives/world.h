// The ranks of a job and the ways between them: processes under MPI, or threads of one process.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/control_channel.h"
#include "collectives/fabric.h"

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

// Each host's ranks in ascending order, and the hosts in the order of their first.
using RanksByHost = std::vector<std::vector<int>>;

// A rail joins the ranks of one local rank, which every host has, in the order of the hosts.
inline int CountRails(const RanksByHost& ranks) {
  return static_cast<int>(std::ranges::min_element(ranks, {}, std::ranges::size)->size());
}

// What one communicator runs on.
struct Fabrics {
  std::string transport;
  std::unique_ptr<Fabric> all;
  // Only where some of several hosts have several ranks.
  std::unique_ptr<Fabric> host;
  std::unique_ptr<Fabric> rail;  // Null if this rank is on none.
  RanksByHost ranks;
  bool has_own_core = true;  // Whether this host has a core for each of its ranks.
};

// A job has one communicator for its training thread, and one for saving in the background.
struct Connection {
  Fabrics training;
  Fabrics background;
};

class World {
 public:
  virtual ~World() = default;

  virtual const Placement& placement() const = 0;

  // For a job that has no launcher to watch it. Every rank calls it, once, and all or none fail.
  virtual absl::StatusOr<ControlEnds> OpenControl() = 0;

  // Blocks until every rank has called it, and cannot be interrupted: call it only when all are
  // known to be coming, and none uses an earlier connection any more.
  virtual Connection Connect() = 0;

  // Last, when no fabric is in use. `together` means that every rank is known to call
  // it.
  virtual void Leave(bool together) = 0;
};

// The ranks of the program's MPI communicator, given as its Fortran handle. Without one, the world
// that the launcher made, or a world of one if there was no launcher.
absl::StatusOr<std::unique_ptr<World>> JoinWorld(std::optional<int> mpi_communicator);

// One world for each rank, for use by threads. `ranks_per_host` makes them act as if on several
// hosts.
std::vector<std::unique_ptr<World>> MakeThreadWorlds(int size, int ranks_per_host = 0);

}  // namespace convoy
