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
  int slots = 0;  // 0 if nobody has said.

  bool operator==(const Host&) const = default;
};
using HostList = std::vector<Host>;

// Such as "a,b:4,gpu[01-03,7]". A host that is named again gets more slots.
absl::StatusOr<HostList> ParseHostList(absl::string_view text);

// A host or a list a line, perhaps with "slots=N", as for Open MPI; MPICH's "host:N" and PBS's
// repeated names work too. A line that could mean two things is refused. `source` is for errors.
absl::StatusOr<HostList> ParseHostfile(absl::string_view text, absl::string_view source);

// Such as "gpu[1-3]" and "4(x2),2".
absl::StatusOr<HostList> ParseSlurmAllocation(absl::string_view nodes, absl::string_view tasks);

// From `list`, else `hostfile`, else the Slurm allocation, else this host. This host comes first if
// it is among them, so that the chief runs where the launcher does.
absl::StatusOr<HostList> FindHosts(const std::string& list, const std::string& hostfile);

bool IsThisHost(const std::string& name);
bool IsOnlyThisHost(const HostList& hosts);

// A host without slots counts as one.
int CountSlots(const HostList& hosts);

// The hosts that get ranks, with that many slots each. Slots fill in order, and ranks beyond them
// are dealt out in turn.
HostList Place(const HostList& hosts, int ranks);

// The host of each rank.
std::vector<std::string> HostsByRank(const HostList& placement);

// As ParseHostList reads it.
std::string ToString(const HostList& hosts);

}  // namespace convoy
