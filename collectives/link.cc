#include "collectives/link.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace convoy {
namespace {

using Length = uint32_t;  // Precedes each message, in network order.

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

std::pair<Link, Link> Link::MakePair() {
  std::array<int, 2> ends = {-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "Cannot make a pair of sockets");
  }
  return {Link(Descriptor(ends[0])), Link(Descriptor(ends[1]))};
}

void Link::Send(absl::string_view message) {
  if (message.size() > kLongestMessage || outbox_.size() > 16 * kLongestMessage) socket_.Close();
  if (!open()) return;
  const Length length = htonl(static_cast<Length>(message.size()));
  outbox_.append(reinterpret_cast<const char*>(&length), sizeof(length));
  outbox_.append(message.data(), message.size());
  Flush();
}

std::optional<std::string> Link::Receive(size_t longest) {
  Flush();
  if (!Fill(sizeof(Length))) return std::nullopt;
  Length length = 0;
  std::memcpy(&length, inbox_.data(), sizeof(length));
  length = ntohl(length);
  if (length > longest) socket_.Close();
  if (!Fill(sizeof(Length) + length)) return std::nullopt;
  return std::exchange(inbox_, {}).substr(sizeof(Length));
}

pollfd Link::interest() const {
  return {.fd = socket_.get(),
          .events = static_cast<int16_t>(outbox_.empty() ? POLLIN : POLLIN | POLLOUT)};
}

void Link::Flush() {
  if (outbox_.empty()) return;
  const ssize_t count = send(socket_.get(), outbox_.data(), outbox_.size(), MSG_NOSIGNAL);
  if (count >= 0) {
    outbox_.erase(0, count);
  } else if (!WouldBlock()) {
    outbox_.clear();  // The socket stays, since the peer's last words may be unread.
  }
}

// Reads no further than asked, so that a waiting message always shows in a poll.
bool Link::Fill(size_t bytes) {
  while (open() && inbox_.size() < bytes) {
    std::array<char, 16 << 10> buffer;
    const ssize_t count =
        recv(socket_.get(), buffer.data(), std::min(buffer.size(), bytes - inbox_.size()), 0);
    if (count < 0 && WouldBlock()) return false;
    if (count <= 0) socket_.Close();
    if (count > 0) inbox_.append(buffer.data(), count);
  }
  return open();
}

void WaitForAny(std::vector<pollfd>& interests, absl::Duration timeout) {
  const timespec limit = absl::ToTimespec(std::max(timeout, absl::ZeroDuration()));
  ppoll(interests.data(), interests.size(), &limit, nullptr);
}

}  // namespace convoy
