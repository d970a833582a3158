#include "metrics/prometheus/page_server.h"

#include <netdb.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace convoy::prometheus {
namespace {

constexpr size_t kMostClients = 32;
constexpr size_t kLongestRequest = 16 << 10;
constexpr std::chrono::seconds kTimeForAClient(10);
constexpr int kPollMilliseconds = 1000;

std::string HttpAnswer(const char* status, const std::string& body, bool sends_body = true) {
  return absl::StrCat("HTTP/1.1 ", status,
                      "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8"
                      "\r\nX-Content-Type-Options: nosniff\r\nAllow: GET, HEAD"
                      "\r\nConnection: close\r\nContent-Length: ",
                      body.size(), "\r\n\r\n", sends_body ? body : "");
}

// Returns an empty string while the request is incomplete.
std::string AnswerTo(const std::string& request, const Page& page) {
  if (request.size() > kLongestRequest) {
    return HttpAnswer("431 Request Header Fields Too Large", "A request may have 16 KiB.\n");
  }
  if (!absl::StrContains(request, "\r\n\r\n")) return "";
  const std::vector<std::string> words = absl::StrSplit(request, absl::MaxSplits(' ', 2));
  const bool is_get = words[0] == "GET";
  if (words.size() < 3 || (!is_get && words[0] != "HEAD")) {
    return HttpAnswer("405 Method Not Allowed", "Use GET.\n");
  }
  if (words[1] != "/metrics" && !words[1].starts_with("/metrics?")) {
    return HttpAnswer("404 Not Found", "The metrics are at /metrics.\n", is_get);
  }
  return HttpAnswer("200 OK", page.Text(), is_get);
}

bool MayTryAgain() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

absl::StatusOr<Address> Address::Parse(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const size_t colon = text.rfind(':');
  std::string host(colon == absl::string_view::npos ? "localhost" : text.substr(0, colon));
  const bool is_ipv6 = host.starts_with('[') && host.ends_with(']');
  if (is_ipv6) host = host.substr(1, host.size() - 2);
  if (host == "localhost") host = "127.0.0.1";

  int port = -1;
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                       .ai_family = is_ipv6 ? AF_INET6 : AF_INET,
                       .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (!absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 0 || port > 65535 ||
      getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &found) != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", text, "' is no address to serve Prometheus at. Give a port up to 65535, such as 9400 ",
        "for this host alone, or an IP address with it, such as 0.0.0.0:9400 for all networks."));
  }
  Address address{.size = found->ai_addrlen};
  std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

std::string Address::ToString() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&storage), size, host.data(), host.size(),
              port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return storage.ss_family == AF_INET6 ? absl::StrCat("[", host.data(), "]:", port.data())
                                       : absl::StrCat(host.data(), ":", port.data());
}

absl::StatusOr<PageServer> PageServer::Listen(Address address) {
  Descriptor listener(
      socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  auto* const raw = reinterpret_cast<sockaddr*>(&address.storage);
  const int yes = 1;  // A restart must get the port while its old connections linger.
  if (!listener || setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) != 0 ||
      bind(listener.get(), raw, address.size) != 0 || listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), raw, &address.size) != 0) {
    const std::string reason = SystemReason();
    return absl::UnavailableError(
        absl::StrCat("Cannot listen on ", address.ToString(), ": ", reason));
  }
  return PageServer(std::move(listener), address);
}

void PageServer::Serve(const Page& page, int stop) {
  // Without a free descriptor the listener stays readable, so it is left alone for a while then.
  bool can_accept = true;
  while (true) {
    std::vector<pollfd> watched = {{.fd = stop, .events = POLLIN},
                                   {.fd = can_accept ? listener_.get() : -1, .events = POLLIN}};
    for (const Client& client : clients_) {
      pollfd& one = watched.emplace_back(pollfd{.fd = client.socket.get(), .events = POLLIN});
      if (!client.answer.empty()) one.events = POLLOUT;
    }
    poll(watched.data(), watched.size(), kPollMilliseconds);
    if (watched[0].revents != 0) return;
    can_accept = Accept();
    for (auto client = clients_.begin(); client != clients_.end();) {
      client = Advance(*client, page) ? std::next(client) : clients_.erase(client);
    }
  }
}

bool PageServer::Accept() {
  Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!accepted) return MayTryAgain();
  if (clients_.size() == kMostClients) clients_.pop_front();
  clients_.push_back({.socket = std::move(accepted),
                      .deadline = std::chrono::steady_clock::now() + kTimeForAClient});
  return true;
}

bool PageServer::Advance(Client& client, const Page& page) {
  if (std::chrono::steady_clock::now() > client.deadline) return false;
  if (client.answer.empty()) {
    std::array<char, 4096> buffer{};
    const ssize_t count = recv(client.socket.get(), buffer.data(), buffer.size(), 0);
    if (count <= 0) return count < 0 && MayTryAgain();
    client.request.append(buffer.data(), count);
    client.answer = AnswerTo(client.request, page);
    if (client.answer.empty()) return true;
  }
  const ssize_t count = send(client.socket.get(), &client.answer[client.sent],
                             client.answer.size() - client.sent, MSG_NOSIGNAL);
  if (count < 0) return MayTryAgain();
  client.sent += count;
  return client.sent < client.answer.size();
}

}  // namespace convoy::prometheus
