#pragma once

#include <poll.h>

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "core/descriptor.h"

namespace convoy {

// Whole messages, in order, over a stream socket. No call waits. Not thread-safe.
class Link {
 public:
  // A longer message closes the link, as does a peer that leaves 16 times as much unread.
  static constexpr size_t kLongestMessage = 4 << 20;

  // `socket` does not block, and may still be connecting.
  explicit Link(Descriptor socket) : socket_(std::move(socket)) {}

  // Two ends within this process.
  static std::pair<Link, Link> MakePair();

  void Send(absl::string_view message);

  // The next message, if it has arrived. Also sends what Send could not.
  std::optional<std::string> Receive(size_t longest = kLongestMessage);

  // False once Receive has given the last message there will be.
  bool open() const { return static_cast<bool>(socket_); }
  size_t unsent_bytes() const { return outbox_.size(); }

  // What to wait for before calling Receive again, once it has given nothing.
  pollfd interest() const;

 private:
  void Flush();
  bool Fill(size_t bytes);

  Descriptor socket_;
  std::string inbox_;
  std::string outbox_;
};

// May return early. Sets each `revents`.
void WaitForAny(std::vector<pollfd>& interests, absl::Duration timeout);

}  // namespace convoy
