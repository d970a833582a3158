// One connection of the control channel, which carries messages between two ends.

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

// Sends and receives whole messages, in order, over a stream socket that it owns. No call blocks.
// Not thread-safe.
class Link {
 public:
  // A message longer than this closes the link. The link also closes if a peer that does not read
  // lets 16 times as many bytes pile up.
  static constexpr size_t kLongestMessage = 4 << 20;

  // `socket` must be non-blocking, and may still be connecting. Call Handshake until it returns
  // true, and only then call Send.
  Link(Descriptor socket, TlsConnection tls);

  // Returns two connected links within this process. No other process can reach them, so they use
  // no TLS and need no handshake.
  static std::pair<Link, Link> MakePair();

  // Advances the TLS handshake with the bytes that have arrived. Returns whether the peer has
  // proved that it has the key. The link closes if the peer lacks the key.
  bool Handshake();

  void Send(absl::string_view message);

  // Returns the next message, if it has arrived. Also sends any bytes that Send had to buffer.
  std::optional<std::string> Receive();

  // Whether a whole message is already buffered, in which case polling the socket would not show
  // it.
  bool has_message() const;
  // Returns false once the link has closed, after which Receive returns no more messages.
  bool open() const { return static_cast<bool>(socket_); }
  // Whether any byte has been sent, which shows that the peer accepted the connection.
  bool has_connected() const { return has_connected_; }
  size_t unsent_bytes() const { return outbox_.size(); }
  // Returns the TLS state. It must not be called on a link from MakePair.
  const TlsConnection& tls() const { return *tls_; }

  // Returns the events to poll for after Receive has returned nothing, before calling it again.
  pollfd interest() const;

 private:
  explicit Link(Descriptor socket) : socket_(std::move(socket)) {}

  // Returns the length of the first message in the inbox, or nullopt until its length prefix has
  // arrived.
  std::optional<size_t> NextLength() const;
  void Flush();
  bool ReadSome();

  Descriptor socket_;
  std::optional<TlsConnection> tls_;
  std::string inbox_;   // The bytes received, after decryption.
  std::string outbox_;  // The bytes still to be sent, after encryption.
  bool has_connected_ = false;
};

// Polls `interests` for up to `timeout`, and sets their `revents`. It may return early.
void WaitForAny(std::vector<pollfd>& interests, absl::Duration timeout);

}  // namespace convoy
