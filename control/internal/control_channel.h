// The control channel, which carries short messages apart from the collectives and without MPI. It
// consists of a hub, and a link to the hub from each process. Links use TLS 1.3 with a key that the
// hub generates and puts in its ticket. So each end knows that the other has the ticket, and nobody
// else can read or change a message.
#pragma once

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "control/internal/link.h"

namespace convoy {

// The server side of the control channel, which owns a link to each peer. Not thread-safe.
class ControlHub {
 public:
  struct Event {
    int peer = 0;
    std::optional<std::string> message;  // It is unset if the peer has disconnected.
  };

  // Creates a hub that listens on no port, and has only the peers that are passed to Add.
  ControlHub() = default;
  // Creates a hub that listens on a TCP port and admits whoever has its ticket. It listens on the
  // loopback address if `this_host_only` is true, and otherwise on every IPv4 address.
  static absl::StatusOr<std::unique_ptr<ControlHub>> Listen(bool this_host_only);

  // Returns the hub's addresses, port and key, in the form that Dial takes. The ticket is a secret:
  // keep it off command lines and out of logs.
  const std::string& ticket() const { return ticket_; }

  void Add(Link link) { peers_.emplace(next_peer_++, std::move(link)); }

  // Waits up to `timeout` for activity on the hub or for input on the descriptor `also`. Admits new
  // peers, and returns the messages and disconnections that have arrived.
  std::vector<Event> Poll(absl::Duration timeout, int also = -1);
  // Waits up to `timeout` for processes that dial, and admits them. It leaves all messages for
  // Poll.
  void Admit(absl::Duration timeout);

  // Sends `message` without blocking. A message to a peer that has disconnected is dropped.
  void Send(int peer, absl::string_view message);

 private:
  // A connection that has not yet proved that it has the key.
  struct Stranger {
    Link link;
    std::chrono::steady_clock::time_point deadline;
  };

  void AddStrangersTo(std::vector<pollfd>& interests) const;
  void AdmitStrangers();

  Descriptor listener_;
  std::string ticket_;
  std::optional<TlsContext> tls_;
  size_t most_strangers_ = 0;
  std::list<Stranger> strangers_;  // The oldest connection comes first.
  std::map<int, Link> peers_;
  int next_peer_ = 0;
};

// Connects to the hub that `ticket` describes, trying all its addresses at once, and returns when
// the hub has admitted this process. The hub must be polled meanwhile. Any other server that
// answers at one of the addresses learns nothing secret.
absl::StatusOr<Link> Dial(absl::string_view ticket, absl::Duration timeout = absl::Seconds(30));

// Returns `text` with the key of every ticket in it redacted. Use it on the output of other
// programs: a rank has the ticket in its environment, which a script may print.
std::string WithoutKeys(absl::string_view text);

// One rank's part of a job's control channel. Without a launcher, the chief has a hub, and so may
// one other rank, its deputy. Every rank has a link to each hub, with the deputy's last.
struct ControlEnds {
  std::unique_ptr<ControlHub> hub;
  std::vector<Link> links;
};

// Returns 32 random hexadecimal digits that nobody can guess.
std::string RandomToken();

}  // namespace convoy
