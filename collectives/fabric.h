#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace convoy {

// These begin the texts of errors that are usually the echo of another rank's end.
inline constexpr const char* kMpiFailed = "MPI failed in a collective: ";
inline constexpr const char* kNcclLostPeer = "NCCL lost its connection to another rank";

// One round of messages, the same on every rank.
struct Round {
  enum class Pattern : uint8_t {
    kAllToAll,   // The outbox holds one message for each rank, back to back.
    kAllGather,  // The outbox holds one message, for all.
    kBroadcast,  // Likewise, but only the root's counts.
  };
  Pattern pattern = Pattern::kAllGather;
  size_t message_bytes = 0;
  int root = 0;
};

// Moves bytes among a set of ranks, in rounds: fill the outbox, Post, poll until Arrived, read the
// inboxes. Those stay valid, and the next outbox may be filled, until the next Post.
//
// Only the fabric's own memory is ever visible to a peer or to MPI. That is what makes it safe to
// abandon a collective at any moment. Not thread-safe.
class Fabric {
 public:
  virtual ~Fabric() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // The size of the outbox. One message for each rank must fit in it, except in a broadcast.
  virtual size_t capacity() const = 0;
  // The largest message that costs little more than an empty one.
  virtual size_t cheap_message_bytes() const = 0;

  virtual std::byte* outbox() = 0;
  virtual void Post(const Round& round) = 0;
  virtual absl::StatusOr<bool> Arrived() = 0;
  virtual const std::byte* inbox(int from) const = 0;
};

}  // namespace convoy
