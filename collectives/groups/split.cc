#include "collectives/groups/split.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "collectives/engine.h"
#include "collectives/gpu/nccl_transport.h"
#include "collectives/groups/messages.pb.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

// The fabrics of a group, each of which has a channel of its own. See Fabrics.
enum Channel : uint8_t { kAllChannel, kHostChannel, kRailChannel, kChannels };

// One step of the set-up, in which each rank gives a note to the other ranks of each of its groups.
class NoteBoard {
 public:
  void Post(const CollectiveEngine& group, std::string note) {
    (*own_.mutable_notes())[group.members().id] = std::move(note);
  }

  absl::Status Exchange(Communicator& over) {
    own_.set_job_rank(CollectiveEngine::Of(over).members().job_ranks[over.rank()]);
    CONVOY_ASSIGN_OR_RETURN(const auto texts, over.AllGatherStrings(own_.SerializeAsString()));
    for (const std::string& text : texts) {
      wire::GroupNotes notes;
      if (!notes.ParseFromString(text)) {
        return absl::InternalError("Another rank's message about a sub-group cannot be read.");
      }
      by_job_rank_[notes.job_rank()] = notes;
    }
    return absl::OkStatus();
  }

  // Returns the job's rank of a member that has posted no note, since it no longer holds `group`.
  std::optional<int> FindAbsent(const CollectiveEngine& group) const {
    for (const int rank : group.members().job_ranks) {
      if (!by_job_rank_.at(rank).notes().contains(group.members().id)) return rank;
    }
    return std::nullopt;
  }

  const std::string& NoteOf(const CollectiveEngine& group, int job_rank) const {
    return by_job_rank_.at(job_rank).notes().at(group.members().id);
  }

 private:
  wire::GroupNotes own_;
  std::map<int, wire::GroupNotes> by_job_rank_;
};

// Chooses and makes the fabrics of one group, by the rules that hold for a whole job.
class GroupSetup {
 public:
  GroupSetup(CollectiveEngine& group, GroupConnector& connector)
      : group_(group), connector_(connector) {
    std::map<int, size_t> places;
    for (int rank = 0; rank < group.size(); ++rank) {
      const int host = connector.HostOf(group.members().job_ranks[rank]);
      const size_t place = places.try_emplace(host, places.size()).first->second;
      ranks_.resize(places.size());
      ranks_[place].push_back(rank);
      if (rank == group.rank()) own_host_ = place;
    }
    host_ = CircleOf(kHostChannel, ranks_[own_host_]);
  }

  void OfferMemory(NoteBoard& tickets) {
    if (wants_memory() && host_.rank == 0) offer_ = connector_.OfferMemory(host_);
    tickets.Post(group_, offer_.ticket);
  }

  void JoinMemory(const NoteBoard& tickets, NoteBoard& outcomes) {
    if (wants_memory() && !tickets.FindAbsent(group_)) {
      memory_ = connector_.JoinByMemory(host_, tickets.NoteOf(group_, host_.job_ranks.front()));
    }
    outcomes.Post(group_, memory_ ? "joined" : "");
  }

  // If any rank cannot share memory, all use messages.
  Fabrics MakeFabrics(const NoteBoard& outcomes) {
    const std::vector<int>& job_ranks = group_.members().job_ranks;
    const bool all_share = std::ranges::none_of(
        job_ranks, [&](int rank) { return outcomes.NoteOf(group_, rank).empty(); });
    if (all_share && ranks_.size() == 1) return {.transport = kMemory, .all = std::move(memory_)};

    Fabrics fabrics{
        .transport = std::string(connector_.messages_name()),
        .all = connector_.JoinByMessages({ChannelOf(kAllChannel), job_ranks, group_.rank()})};
    if (!all_share) return fabrics;
    if (fabrics.transport != kMemory) {
      fabrics.transport = absl::StrCat(kMemory, " and ", fabrics.transport);
    }
    fabrics.host = std::move(memory_);
    fabrics.ranks = ranks_;
    if (host_.rank < CountRails(ranks_)) {
      std::vector<int> rail;
      rail.reserve(ranks_.size());
      for (const std::vector<int>& host : ranks_) rail.push_back(host[host_.rank]);
      fabrics.rail = connector_.JoinByMessages(CircleOf(kRailChannel, rail));
    }
    return fabrics;
  }

  CollectiveEngine& group() const { return group_; }

 private:
  static constexpr const char* kMemory = "shared memory";

  bool wants_memory() const {
    return ranks_.size() == 1 || std::cmp_less(ranks_.size(), group_.size());
  }
  int ChannelOf(Channel channel) const { return (group_.members().id * kChannels) + channel; }

  Circle CircleOf(Channel channel, const std::vector<int>& ranks) const {
    Circle circle{.channel = ChannelOf(channel)};
    for (const int rank : ranks) {
      if (rank == group_.rank()) circle.rank = static_cast<int>(circle.job_ranks.size());
      circle.job_ranks.push_back(group_.members().job_ranks[rank]);
    }
    return circle;
  }

  CollectiveEngine& group_;
  GroupConnector& connector_;
  RanksByHost ranks_;  // These are ranks of the group.
  size_t own_host_ = 0;
  Circle host_;
  GroupConnector::Offer offer_;
  std::unique_ptr<Fabric> memory_;
};

// What one rank passes to Split.
struct SplitWish {
  int32_t color = 0;
  int32_t key = 0;
  int32_t last_id = 0;
};

absl::StatusOr<std::vector<SplitWish>> GatherWishes(CollectiveEngine& parent, SplitWish own) {
  std::vector<SplitWish> wishes(parent.size());
  auto collective = parent.NewCollective(Signature::Kind::kAllGather, "Split");
  collective->AddTensor({DType::kU8, std::as_writable_bytes(std::span(wishes))});
  collective->SetPart({DType::kU8, std::as_writable_bytes(std::span(&own, 1))});
  CONVOY_RETURN_IF_ERROR(parent.Start(std::move(collective)).Wait());
  return wishes;
}

// The new groups get an id above any that one of their ranks has used. So a rank's groups all have
// different ids, and any two ranks have made the groups that they share in the same order.
absl::StatusOr<Members> ChooseMembers(const Members& parent, const std::vector<SplitWish>& wishes) {
  Members members;
  std::vector<int> chosen;
  for (int rank = 0; rank < std::ssize(wishes); ++rank) {
    if (wishes[rank].color < 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "Rank %d called Split with the color %d. Colors start at 0. Give a rank that needs no "
          "group a color of its own.",
          parent.job_ranks[rank], wishes[rank].color));
    }
    members.id = std::max(members.id, wishes[rank].last_id + 1);
    if (wishes[rank].color == wishes[parent.rank].color) chosen.push_back(rank);
  }
  std::ranges::stable_sort(chosen, {}, [&](int rank) { return wishes[rank].key; });
  for (const int rank : chosen) {
    if (rank == parent.rank) members.rank = static_cast<int>(members.job_ranks.size());
    members.job_ranks.push_back(parent.job_ranks[rank]);
  }
  return members;
}

}  // namespace

absl::StatusOr<Communicator> SplitGroup(Communicator& parent, int color, int key) {
  CollectiveEngine& engine = CollectiveEngine::Of(parent);
  const std::shared_ptr<Family>& family = engine.family();
  CONVOY_ASSIGN_OR_RETURN(const auto wishes, GatherWishes(engine, {color, key, family->last_id}));
  CONVOY_ASSIGN_OR_RETURN(Members members, ChooseMembers(engine.members(), wishes));
  if (members.id >= family->connector->last_channel() / kChannels) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "After ", members.id - 1, " calls of Split, MPI has no tags left for more sub-groups. ",
        "Split once, and keep the result."));
  }
  family->last_id = members.id;
  const auto group = std::make_shared<CollectiveEngine>(std::move(members), family);
  family->AddSubGroup(group);
  CONVOY_RETURN_IF_ERROR(ConnectOnHosts(parent, {group}));
  if (engine.nccl() != nullptr) CONVOY_RETURN_IF_ERROR(ConnectOnGpus(parent, {group}));
  return Communicator(group);
}

absl::Status ConnectOnHosts(Communicator& over, const Engines& groups) {
  const CollectiveEngine& parent = CollectiveEngine::Of(over);
  std::vector<GroupSetup> setups;
  setups.reserve(groups.size());
  NoteBoard tickets;
  for (const auto& group : groups) {
    setups.emplace_back(*group, *parent.family()->connector).OfferMemory(tickets);
  }
  CONVOY_RETURN_IF_ERROR(tickets.Exchange(over));
  NoteBoard outcomes;
  for (GroupSetup& setup : setups) setup.JoinMemory(tickets, outcomes);
  CONVOY_RETURN_IF_ERROR(outcomes.Exchange(over));

  for (GroupSetup& setup : setups) {
    CollectiveEngine& group = setup.group();
    if (const std::optional<int> absent = outcomes.FindAbsent(group)) {
      group.Disconnect(absl::FailedPreconditionError(absl::StrFormat(
          "The sub-group of %s cannot be used, since rank %d has destroyed its communicator. Keep "
          "it on all of those ranks, or call Split again.",
          group.members().ToString(), *absent)));
    } else {
      group.ConnectLike(parent, setup.MakeFabrics(outcomes));
    }
  }
  return absl::OkStatus();
}

// Each group starts from an id of its own. ncclCommSplit would need the parent's NCCL communicator,
// which after a recovery may no longer exist.
absl::Status ConnectOnGpus(Communicator& over, const Engines& groups) {
  NoteBoard ids;
  for (const auto& group : groups) {
    CONVOY_ASSIGN_OR_RETURN(std::string id, group->rank() == 0 ? MakeNcclId() : "");
    ids.Post(*group, std::move(id));
  }
  CONVOY_RETURN_IF_ERROR(ids.Exchange(over));
  for (const auto& group : groups) {
    if (ids.FindAbsent(*group)) continue;
    CONVOY_RETURN_IF_ERROR(group->ConnectGpuLike(
        CollectiveEngine::Of(over), ids.NoteOf(*group, group->members().job_ranks.front())));
  }
  return absl::OkStatus();
}

}  // namespace convoy
