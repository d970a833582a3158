// Which hosts a job runs on, and how many ranks each gets.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy {

struct Host {
  std::string name;
  int slots = 0;  // How many ranks the host takes, or 0 if that was not specified.

  bool operator==(const Host&) const = default;
};
using HostList = std::vector<Host>;

// Parses a list such as "a,b:4,gpu[01-03,7]". A host that is named again gets more slots.
absl::StatusOr<HostList> ParseHostList(absl::string_view text);

// Parses a hostfile. Each line has a host or a list of hosts, optionally with Open MPI's "slots=N".
// MPICH's "host:N" and PBS's repeated names work too. An ambiguous line is an error. `source` names
// the file in error messages.
absl::StatusOr<HostList> ParseHostfile(absl::string_view text, absl::string_view source);

// Parses the values of SLURM_JOB_NODELIST and SLURM_TASKS_PER_NODE, such as "gpu[1-3]" and
// "4(x2),2".
absl::StatusOr<HostList> ParseSlurmAllocation(absl::string_view nodes, absl::string_view tasks);

// Takes the hosts from the first of these that is given: `list`, `hostfile`, the Slurm allocation,
// or this host alone. This host comes first if it is among them, so that the chief runs where the
// launcher does.
absl::StatusOr<HostList> FindHosts(const std::string& list, const std::string& hostfile);

bool IsThisHost(const std::string& name);
bool IsOnlyThisHost(const HostList& hosts);

// Returns the total number of slots. A host whose slots are unspecified has one.
int CountSlots(const HostList& hosts);

// Returns the hosts that get ranks, each with its number of ranks as its slots. The slots are
// filled in order, and any further ranks are distributed round-robin.
HostList Place(const HostList& hosts, int ranks);

// The host of each rank.
std::vector<std::string> HostsByRank(const HostList& placement);

// Formats the hosts in the syntax that ParseHostList reads.
std::string ToString(const HostList& hosts);

}  // namespace convoy
