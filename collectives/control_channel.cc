#include "collectives/control_channel.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"

namespace convoy {
namespace {

using std::chrono::steady_clock;

constexpr size_t kTokenBytes = 32;
constexpr size_t kMostStrangers = 512;
constexpr std::chrono::seconds kTimeToAnswer{10};
constexpr const char* kLoopback = "127.0.0.1";

Descriptor MakeSocket() {
  Descriptor fd(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;  // Accepted sockets inherit it.
  if (fd) setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return fd;
}

std::vector<std::string> OwnAddresses() {
  std::vector<std::string> addresses = {kLoopback};
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) return addresses;
  for (const ifaddrs* at = interfaces; at != nullptr; at = at->ifa_next) {
    if (at->ifa_addr == nullptr || at->ifa_addr->sa_family != AF_INET) continue;
    if ((at->ifa_flags & IFF_UP) == 0 || (at->ifa_flags & IFF_LOOPBACK) != 0) continue;
    std::array<char, INET_ADDRSTRLEN> text{};
    inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(at->ifa_addr)->sin_addr, text.data(),
              text.size());
    addresses.emplace_back(text.data());
  }
  freeifaddrs(interfaces);
  return addresses;
}

// Takes as long wherever they differ.
bool SameSecret(absl::string_view a, absl::string_view b) {
  if (a.size() != b.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < a.size(); ++i) difference |= a[i] ^ b[i];
  return difference == 0;
}

// A hub has a socket or two for each rank, and the usual soft limit is 1024.
void AllowManyDescriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 16));
  setrlimit(RLIMIT_NOFILE, &limit);
}

// A poll, and what its caller does after it, take time for each peer. Waking for each heartbeat
// would make that quadratic, so a large hub first lets messages gather: 4 ms for 1,024 peers.
absl::Duration TimeToGather(size_t peers) {
  constexpr size_t kFewPeers = 16;
  return peers <= kFewPeers ? absl::ZeroDuration() : absl::Microseconds(4 * peers);
}

}  // namespace

std::string RandomToken() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random());
}

absl::StatusOr<std::unique_ptr<ControlHub>> ControlHub::Listen(bool this_host_only) {
  if (!this_host_only) AllowManyDescriptors();
  auto hub = std::make_unique<ControlHub>();
  hub->listener_ = MakeSocket();
  sockaddr_in address{.sin_family = AF_INET,
                      .sin_addr = {htonl(this_host_only ? INADDR_LOOPBACK : INADDR_ANY)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  const int fd = hub->listener_.get();
  if (fd < 0 || bind(fd, generic, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
      getsockname(fd, generic, &size) != 0) {
    return absl::InternalError(
        absl::StrCat("Cannot listen on a TCP port for the job's heartbeats: ", SystemReason()));
  }
  hub->greeting_ = RandomToken();
  hub->password_ = RandomToken();
  hub->ticket_ = absl::StrCat(this_host_only ? kLoopback : absl::StrJoin(OwnAddresses(), ","), "/",
                              ntohs(address.sin_port), "/", hub->greeting_, "/", hub->password_);
  return hub;
}

std::vector<ControlHub::Event> ControlHub::Poll(absl::Duration timeout, int also) {
  constexpr int kMostInARow = 64;  // So that one talkative peer cannot hold up the rest.
  const absl::Duration pause = std::min(timeout, TimeToGather(peers_.size()));
  absl::SleepFor(pause);
  std::vector<pollfd> interests;
  interests.reserve(peers_.size());
  for (const auto& [peer, link] : peers_) interests.push_back(link.interest());
  interests.push_back({.fd = also, .events = POLLIN});
  AddStrangersTo(interests);
  WaitForAny(interests, timeout - pause);

  std::vector<Event> events;
  auto interest = interests.begin();
  for (auto& [peer, link] : peers_) {
    const bool ready = (interest++)->revents != 0;
    for (int count = 0; ready && count < kMostInARow; ++count) {
      std::optional<std::string> message = link.Receive();
      if (!message) break;
      events.push_back({peer, std::move(message)});
    }
    if (!link.open()) events.push_back({peer, std::nullopt});
  }
  std::erase_if(peers_, [](const auto& entry) { return !entry.second.open(); });
  GreetStrangers();
  return events;
}

void ControlHub::Admit(absl::Duration timeout) {
  std::vector<pollfd> interests;
  AddStrangersTo(interests);
  WaitForAny(interests, timeout);
  GreetStrangers();
}

void ControlHub::Send(int peer, absl::string_view message) {
  if (const auto found = peers_.find(peer); found != peers_.end()) found->second.Send(message);
}

void ControlHub::AddStrangersTo(std::vector<pollfd>& interests) const {
  if (strangers_.size() < kMostStrangers) {
    interests.push_back({.fd = listener_.get(), .events = POLLIN});
  }
  for (const Stranger& stranger : strangers_) interests.push_back(stranger.link.interest());
}

// The hub speaks first, so that the password goes to no other host that has the same address.
void ControlHub::GreetStrangers() {
  while (listener_ && strangers_.size() < kMostStrangers) {
    Descriptor fd(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!fd) break;
    strangers_.push_back({Link(std::move(fd)), steady_clock::now() + kTimeToAnswer});
    strangers_.back().link.Send(greeting_);
  }
  for (auto at = strangers_.begin(); at != strangers_.end();) {
    const std::optional<std::string> answer = at->link.Receive(kTokenBytes);
    const bool settled = answer || !at->link.open() || steady_clock::now() > at->deadline;
    if (answer && SameSecret(*answer, password_)) Add(std::move(at->link));
    at = settled ? strangers_.erase(at) : std::next(at);
  }
}

absl::StatusOr<Link> Dial(absl::string_view ticket, absl::Duration timeout) {
  const std::vector<std::string> parts = absl::StrSplit(ticket, '/');
  int port = 0;
  if (parts.size() != 4 || !absl::SimpleAtoi(parts[1], &port)) {
    return absl::InvalidArgumentError("The address of the job's control channel is malformed.");
  }
  std::list<Link> links;
  for (const absl::string_view host : absl::StrSplit(parts[0], ',')) {
    sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(static_cast<uint16_t>(port))};
    Descriptor fd = MakeSocket();
    if (!fd || inet_pton(AF_INET, std::string(host).c_str(), &address.sin_addr) != 1) continue;
    if (connect(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0 ||
        errno == EINPROGRESS) {
      links.emplace_back(std::move(fd));
    }
  }
  const auto deadline = steady_clock::now() + absl::ToChronoNanoseconds(timeout);
  while (!links.empty() && steady_clock::now() < deadline) {
    std::vector<pollfd> interests;
    for (const Link& link : links) interests.push_back(link.interest());
    WaitForAny(interests, absl::Milliseconds(100));
    for (Link& link : links) {
      if (link.Receive(kTokenBytes) != parts[2]) continue;
      link.Send(parts[3]);
      return std::move(link);
    }
    links.remove_if([](const Link& link) { return !link.open(); });
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "Cannot reach the job's control channel at port ", port, " of ", parts[0],
      ". Let the hosts open TCP connections to each other on any port, as MPI needs too."));
}

}  // namespace convoy
