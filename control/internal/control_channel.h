// Short messages outside the data path, which depend on no MPI: a hub, and a link to it from each
// process. Links use TLS 1.3 with a key that the hub makes, so each end knows that the other has
// the hub's ticket, and nobody else can read or change a message.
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

// Not thread-safe.
class ControlHub {
 public:
  struct Event {
    int peer = 0;
    std::optional<std::string> message;  // Nothing: the peer has gone.
  };

  // One that has only the peers that it is given.
  ControlHub() = default;
  // One that admits whoever has its ticket: from this host, or from any over IPv4.
  static absl::StatusOr<std::unique_ptr<ControlHub>> Listen(bool this_host_only);

  // Addresses, port and key, for Dial. A secret: keep it off command lines and out of logs.
  const std::string& ticket() const { return ticket_; }

  void Add(Link link) { peers_.emplace(next_peer_++, std::move(link)); }

  // Waits until something happens, here or on the descriptor `also`.
  std::vector<Event> Poll(absl::Duration timeout, int also = -1);
  // Answers those who dial, and leaves all messages for Poll.
  void Admit(absl::Duration timeout);

  // Never waits. A message to a peer that has gone is dropped.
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
  std::list<Stranger> strangers_;  // The oldest first.
  std::map<int, Link> peers_;
  int next_peer_ = 0;
};

// Tries all the hub's addresses at once, and returns when the hub has admitted this process. The
// hub must be polled meanwhile. Whatever else answers at one of the addresses learns nothing.
absl::StatusOr<Link> Dial(absl::string_view ticket, absl::Duration timeout = absl::Seconds(30));

// `text` with the key of any ticket in it hidden. For what other programs print: a rank has the
// ticket in its environment, and a script may print that.
std::string WithoutKeys(absl::string_view text);

// One rank's part of a job's control channel. The chief has a hub, and so may one other rank, its
// deputy. Every rank has a link to each hub, the chief's first.
struct ControlEnds {
  std::unique_ptr<ControlHub> hub;
  std::vector<Link> links;
};

// 32 hexadecimal digits that nobody can guess.
std::string RandomToken();

}  // namespace convoy
