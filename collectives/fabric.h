// The transports that collectives on the host run on, behind one interface.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace convoy {

// Messages are cut at whole cache lines, which also keeps every element in one message.
inline constexpr size_t kCacheLine = 64;

// One round of messages, the same on every rank.
struct Round {
  enum class Pattern : uint8_t {
    kAllToAll,   // Each other rank gets the message in outbox_for(rank).
    kAllGather,  // The outbox holds one message, for all.
    kBroadcast,  // Likewise, but only the root's counts.
    kBitwiseOr,  // Likewise, and every inbox holds the OR of all. Only for a fabric that combines.
  };
  Pattern pattern = Pattern::kAllGather;
  size_t message_bytes = 0;
  int root = 0;
};

// Moves bytes among a set of ranks, in rounds: fill the outbox, Post, poll until Arrived, read the
// inboxes. Those stay valid until the next Post, except that outbox_for(rank) may be the very
// memory of inbox(rank). A rank has its own message only after a cheap all-gather.
//
// Only the fabric's own memory is ever visible to a peer or to MPI. That is what makes it safe to
// abandon a collective at any moment. Not thread-safe.
class Fabric {
 public:
  virtual ~Fabric() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // The longest broadcast.
  virtual size_t capacity() const = 0;
  // Of an all-to-all or all-gather.
  size_t longest_message() const { return capacity() / size() / kCacheLine * kCacheLine; }
  // The largest message that costs little more than an empty one.
  virtual size_t cheap_message_bytes() const = 0;

  virtual bool combines() const { return false; }
  // Whether a large message for all goes faster as an all-to-all.
  virtual bool prefers_all_to_all() const { return false; }

  virtual std::byte* outbox() = 0;
  virtual std::byte* outbox_for(int to, size_t message_bytes) = 0;
  virtual void Post(const Round& round) = 0;
  virtual absl::StatusOr<bool> Arrived() = 0;
  // After Arrived has said no: sleeps until it may say yes. False at once if nothing would wake it.
  virtual bool Sleep(std::chrono::nanoseconds /*longest*/) { return false; }
  virtual const std::byte* inbox(int from) const = 0;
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

// The fabrics of a job's two communicators.
struct Connection {
  Fabrics training;
  Fabrics background;
};

}  // namespace convoy
