// A small HTTP server that answers GET /metrics with a Page, and nothing else.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <list>
#include <string>

#include "absl/status/statusor.h"
#include "core/internal/descriptor.h"
#include "metrics/prometheus/page.h"

namespace convoy::prometheus {

// An IP address and a port to listen on.
struct Address {
  // Accepts "PORT", which means 127.0.0.1, "IPV4:PORT", "[IPV6]:PORT" and "localhost:PORT". It
  // looks up no name.
  static absl::StatusOr<Address> Parse(absl::string_view text);
  std::string ToString() const;

  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
};

// It never blocks on a client. Each connection gets one answer and 10 seconds, and the oldest is
// dropped when there are more than 32. One thread at a time may use it.
class PageServer {
 public:
  static absl::StatusOr<PageServer> Listen(Address address);

  // The address with the port that the system has chosen, if 0 was asked for.
  const Address& address() const { return address_; }

  // Serves `page` until the descriptor `stop` becomes readable.
  void Serve(const Page& page, int stop);

 private:
  struct Client {
    Descriptor socket;
    std::chrono::steady_clock::time_point deadline;
    std::string request;
    std::string answer;
    size_t sent = 0;
  };

  PageServer(Descriptor listener, const Address& address)
      : listener_(std::move(listener)), address_(address) {}

  // Reads or writes what it can without waiting. Returns whether the connection is still needed.
  static bool Advance(Client& client, const Page& page);
  bool Accept();

  Descriptor listener_;
  Address address_;
  std::list<Client> clients_;
};

}  // namespace convoy::prometheus
