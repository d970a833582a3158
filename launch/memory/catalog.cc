#include "launch/memory/catalog.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "keeper/internal/kept_snapshot.h"

namespace convoy {
namespace {

// A keeper that has been silent for this long gives way to a new one on its host.
constexpr absl::Duration kSilenceOfALostKeeper = absl::Seconds(3);

}  // namespace

absl::Status Catalog::Answer(int peer, const wire::KeeperRequest& request, absl::Duration now,
                             wire::KeeperReply& reply) {
  if (request.has_join()) return Join(peer, request.join(), now);
  if (request.has_pulse()) return Pulse(peer, now, reply);
  if (request.has_list_keepers()) {
    ListKeepers(reply);
  } else if (request.has_begin()) {
    reply.mutable_slot()->set_id(++last_begun_);
    reply.mutable_slot()->set_keep(newest_ ? newest_->id() : 0);
  } else if (request.has_commit()) {
    // Once another snapshot has begun, it may be writing over this one.
    const bool counts = request.commit().id() == last_begun_ && !is_suspect_;
    if (counts && !is_short_of_memory_) {
      newest_ = request.commit();
      is_distrusted_ = false;
    }
  } else if (request.has_resume()) {
    Resume(request.resume(), reply);
  } else if (request.has_peek()) {
    if (newest_) *reply.mutable_entry() = *newest_;
  } else if (request.has_discard()) {
    Discard(request.discard());
  } else {
    return absl::InternalError("The keeper does not know this request");
  }
  return absl::OkStatus();
}

absl::Status Catalog::Join(int peer, const wire::KeeperAddress& address, absl::Duration now) {
  std::erase_if(keepers_, [&](const auto& entry) {
    return entry.second.address.host() == address.host() &&
           now - entry.second.last_heard > kSilenceOfALostKeeper;
  });
  const auto is_there = [&](const auto& entry) {
    return entry.second.address.host() == address.host();
  };
  if (address.host() == head_.host() || std::ranges::any_of(keepers_, is_there)) {
    return absl::AlreadyExistsError("This host has a keeper");
  }
  keepers_[peer] = {address, now};
  return absl::OkStatus();
}

absl::Status Catalog::Pulse(int peer, absl::Duration now, wire::KeeperReply& reply) {
  const auto member = keepers_.find(peer);
  if (member == keepers_.end()) return absl::AlreadyExistsError("This host has another keeper");
  member->second.last_heard = now;
  reply.mutable_slot()->set_keep(newest_ ? newest_->id() : 0);
  reply.set_is_short_of_memory(is_short_of_memory_);
  return absl::OkStatus();
}

void Catalog::ListKeepers(wire::KeeperReply& reply) const {
  std::vector<Member> members;
  members.reserve(keepers_.size());
  for (const auto& [peer, member] : keepers_) members.push_back(member);
  std::ranges::sort(members, std::greater<>(), &Member::last_heard);
  *reply.add_keepers() = head_;
  for (const Member& member : members) *reply.add_keepers() = member.address;
}

void Catalog::Resume(const wire::DiskState& disk, wire::KeeperReply& reply) {
  is_suspect_ = false;
  ++last_begun_;  // No snapshot from before the restore may be committed after it.
  reply.set_is_short_of_memory(is_short_of_memory_);
  // A program may go through several run directories, and get to the snapshot's later.
  if (!newest_ || newest_->disk().run_dir() != disk.run_dir()) return;
  if (is_distrusted_ || !IsSameDiskState(newest_->disk(), disk)) {
    newest_.reset();
  } else if (newest_->resumes() >= kMostFailedResumes) {
    reply.set_failed_step(newest_->step());
    newest_.reset();
  } else {
    newest_->set_resumes(newest_->resumes() + 1);
    *reply.mutable_entry() = *newest_;
  }
}

void Catalog::Discard(wire::KeeperRequest::Reason reason) {
  ++last_begun_;  // Its commit may still be on its way, over another link.
  if (reason == wire::KeeperRequest::DISTRUSTED) {
    is_distrusted_ = true;
  } else {
    newest_.reset();
  }
  is_suspect_ |= reason != wire::KeeperRequest::UNUSABLE;
  is_short_of_memory_ |= reason == wire::KeeperRequest::SHORT_OF_MEMORY;
}

}  // namespace convoy
