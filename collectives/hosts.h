#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "collectives/fabric.h"
#include "collectives/group.h"

namespace convoy {

// The collectives of a job in which several ranks share some of several hosts. Each rail carries
// one part of the data between the hosts, after the host has reduced it. So a host sends its data
// only once, and its ranks share that work. The ranks have agreed on each collective, and `headers`
// are all of theirs. The tasks throw their errors.
class Hosts : public TaskOwner {
 public:
  // `rail` is null for a rank that is on none.
  Hosts(int rank, std::unique_ptr<Fabric> host, std::unique_ptr<Fabric> rail, RanksByHost ranks);

  uint64_t rounds() const { return host_.rounds() + (rail_ ? rail_->rounds() : 0); }
  bool Sleep(std::chrono::nanoseconds longest) { return host_.Sleep(longest); }

  Task AllReduce(Collective& collective, std::span<const Header> headers);
  // For sliced collectives.
  Task ReduceScatter(Collective& collective, std::span<const Header> headers);
  Task AllGather(const Collective& collective);

 private:
  void Weigh(std::span<const Header> headers);
  void CutEvenly(const Collective& collective);
  void CutIntoSlices(const Collective& collective);

  const RanksByHost ranks_;
  const int rails_;
  int job_size_ = 0;
  size_t own_host_ = 0;
  Group host_;
  std::optional<Group> rail_;

  // Of the current collective.
  Parts by_rail_;  // All of it, among the host's ranks.
  Parts by_host_;  // This rail's part, among the hosts.
  // This host's slices, on a host that has more ranks than rails: by their rails, and their owners.
  Parts hosts_own_by_rail_;
  Parts hosts_own_by_rank_;
};

}  // namespace convoy
