#include "control/internal/link.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace convoy {
namespace {

using Length = uint32_t;  // Each message is preceded by its length, in network byte order.

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Link::Link(Descriptor socket, TlsConnection tls)
    : socket_(std::move(socket)), tls_(std::move(tls)) {
  tls_->Read({}, inbox_, outbox_);
  Flush();
}

std::pair<Link, Link> Link::MakePair() {
  std::array<int, 2> ends = {-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "Cannot make a pair of sockets");
  }
  return {Link(Descriptor(ends[0])), Link(Descriptor(ends[1]))};
}

// Reads only once, so that a peer cannot block the caller by sending without end.
bool Link::Handshake() {
  Flush();
  if (!tls_->established()) ReadSome();
  return open() && tls_->established();
}

void Link::Send(absl::string_view message) {
  if (message.size() > kLongestMessage || outbox_.size() > 16 * kLongestMessage) socket_.Close();
  if (!open()) return;
  const Length length = htonl(static_cast<Length>(message.size()));
  std::string framed(reinterpret_cast<const char*>(&length), sizeof(length));
  framed.append(message.data(), message.size());
  if (tls_) {
    tls_->Write(framed, outbox_);
    if (tls_->failed()) socket_.Close();
  } else {
    outbox_ += framed;
  }
  Flush();
}

std::optional<std::string> Link::Receive() {
  Flush();
  while (!has_message()) {
    if (NextLength() > kLongestMessage) socket_.Close();
    if (!ReadSome()) return std::nullopt;
  }
  std::string message = inbox_.substr(sizeof(Length), *NextLength());
  inbox_.erase(0, sizeof(Length) + message.size());
  return message;
}

bool Link::has_message() const {
  const std::optional<size_t> length = NextLength();
  return open() && length && *length <= std::min(kLongestMessage, inbox_.size() - sizeof(Length));
}

pollfd Link::interest() const {
  return {.fd = socket_.get(),
          .events = static_cast<int16_t>(outbox_.empty() ? POLLIN : POLLIN | POLLOUT)};
}

std::optional<size_t> Link::NextLength() const {
  Length length = 0;
  if (inbox_.size() < sizeof(length)) return std::nullopt;
  std::memcpy(&length, inbox_.data(), sizeof(length));
  return ntohl(length);
}

void Link::Flush() {
  if (!open() || outbox_.empty()) return;
  const ssize_t count = send(socket_.get(), outbox_.data(), outbox_.size(), MSG_NOSIGNAL);
  if (count >= 0) {
    has_connected_ = true;
    outbox_.erase(0, count);
  } else if (!WouldBlock()) {
    outbox_.clear();  // Keep the socket open, since the peer's last messages may be unread.
  }
}

// Returns true if some bytes arrived and the link is still open.
bool Link::ReadSome() {
  if (!open()) return false;
  std::array<char, 16 << 10> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (count < 0 && WouldBlock()) return false;
  if (count <= 0) {
    socket_.Close();
  } else if (tls_) {
    tls_->Read({buffer.data(), static_cast<size_t>(count)}, inbox_, outbox_);
    Flush();  // Send the next part of the handshake, or the alert that says why it failed.
    if (tls_->failed()) socket_.Close();
  } else {
    inbox_.append(buffer.data(), count);
  }
  return open();
}

void WaitForAny(std::vector<pollfd>& interests, absl::Duration timeout) {
  const timespec limit = absl::ToTimespec(std::max(timeout, absl::ZeroDuration()));
  ppoll(interests.data(), interests.size(), &limit, nullptr);
}

}  // namespace convoy
