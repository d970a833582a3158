#pragma once

#include <poll.h>

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "control/internal/tls.h"
#include "core/internal/descriptor.h"

namespace convoy {

// Whole messages, in order, over a stream socket. No call waits. Not thread-safe.
class Link {
 public:
  // A longer message closes the link, as does a peer that leaves 16 times as much unread.
  static constexpr size_t kLongestMessage = 4 << 20;

  // `socket` does not block, and may still be connecting. Call Handshake until it returns true, and
  // only then Send.
  Link(Descriptor socket, TlsConnection tls);

  // Two ends within this process. No other process can reach them, so they need no handshake.
  static std::pair<Link, Link> MakePair();

  // Advances the TLS handshake by what has arrived. Returns whether the peer has proved that it has
  // the key. A peer that lacks the key closes the link.
  bool Handshake();

  void Send(absl::string_view message);

  // The next message, if it has arrived. Also sends what Send could not.
  std::optional<std::string> Receive();

  // Whether a message has already been read from the socket, so that no poll would show it.
  bool has_message() const;
  // False once Receive has given the last message there will be.
  bool open() const { return static_cast<bool>(socket_); }
  // Whether the socket has ever taken a byte, which shows that the peer accepted the connection.
  bool has_connected() const { return has_connected_; }
  size_t unsent_bytes() const { return outbox_.size(); }
  // Not for the ends of a pair.
  const TlsConnection& tls() const { return *tls_; }

  // What to wait for before calling Receive again, once it has given nothing.
  pollfd interest() const;

 private:
  explicit Link(Descriptor socket) : socket_(std::move(socket)) {}

  // The length of the first message in the inbox, once that much of it has arrived.
  std::optional<size_t> NextLength() const;
  void Flush();
  bool ReadSome();

  Descriptor socket_;
  std::optional<TlsConnection> tls_;
  std::string inbox_;   // Decrypted.
  std::string outbox_;  // Encrypted.
  bool has_connected_ = false;
};

// May return early. Sets each `revents`.
void WaitForAny(std::vector<pollfd>& interests, absl::Duration timeout);

}  // namespace convoy
