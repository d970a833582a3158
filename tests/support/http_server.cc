#include "tests/support/http_server.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace convoy::test {
namespace {

std::string PercentDecode(const std::string& text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '%' && i + 2 < text.size()) {
      decoded += static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16));
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

HttpServer::Request ParseHead(const std::string& head) {
  using Pair = std::pair<std::string, std::string>;
  const std::vector<std::string> lines = absl::StrSplit(head, "\r\n");
  const Pair first = absl::StrSplit(lines.front(), ' ');
  const Pair target = absl::StrSplit(first.second, absl::MaxSplits('?', 1));
  HttpServer::Request request{
      .method = first.first, .target = first.second, .path = PercentDecode(target.first)};
  for (const absl::string_view word : absl::StrSplit(target.second, '&', absl::SkipEmpty())) {
    const Pair entry = absl::StrSplit(word, absl::MaxSplits('=', 1));
    request.query[PercentDecode(entry.first)] = PercentDecode(entry.second);
  }
  for (size_t i = 1; i < lines.size(); ++i) {
    const Pair header = absl::StrSplit(lines[i], absl::MaxSplits(": ", 1));
    request.headers[absl::AsciiStrToLower(header.first)] = header.second;
  }
  return request;
}

}  // namespace

std::string HttpServer::Request::Header(const std::string& name) const {
  return headers.contains(name) ? headers.at(name) : "";
}

HttpServer::HttpServer(Handler handler, int port)
    : handler_(std::move(handler)),
      listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)),
      closing_(eventfd(0, EFD_CLOEXEC)) {
  const int on = 1;
  setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{.sin_family = AF_INET,
                      .sin_port = htons(static_cast<uint16_t>(port)),
                      .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(listener_.get(), generic, size) != 0 || listen(listener_.get(), SOMAXCONN) != 0 ||
      getsockname(listener_.get(), generic, &size) != 0) {
    throw std::runtime_error("Cannot listen on loopback: " + SystemReason());
  }
  port_ = ntohs(address.sin_port);
  acceptor_ = std::thread([this] { Accept(); });
}

HttpServer::~HttpServer() {
  eventfd_write(closing_.get(), 1);
  acceptor_.join();
}

std::vector<HttpServer::Request> HttpServer::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

void HttpServer::Accept() {
  std::vector<std::jthread> servers;
  while (AwaitInput(listener_.get())) {
    Descriptor connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!connection) continue;
    ++connections_;
    servers.emplace_back([this](Descriptor own) { Serve(own.get()); }, std::move(connection));
  }
}

void HttpServer::Serve(int socket) {
  using enum Response::Fault;
  std::string input;
  while (const std::optional<Request> request = ReadRequest(socket, input)) {
    {
      const std::lock_guard lock(mutex_);
      requests_.push_back(*request);
    }
    const Response response = handler_(*request);
    std::string output = absl::StrCat("HTTP/1.1 ", response.status, " Test\r\n");
    for (const auto& [name, value] : response.headers) {
      absl::StrAppend(&output, name, ": ", value, "\r\n");
    }
    absl::StrAppend(&output, "Content-Length: ", response.body.size(), "\r\n\r\n");
    output.append(response.body, 0, response.fault_after.value_or(std::string::npos));
    if ((response.fault == kNone || response.fault_after) && !Send(socket, output)) return;
    while (response.fault == kHang && Receive(socket, input)) input.clear();
    if (response.fault != kNone) return;
  }
}

// Returns false if the server is closing.
bool HttpServer::AwaitInput(int socket) const {
  std::array<pollfd, 2> waits{{{socket, POLLIN}, {closing_.get(), POLLIN}}};
  while (poll(waits.data(), waits.size(), -1) < 0) continue;
  return waits[1].revents == 0;
}

bool HttpServer::Receive(int socket, std::string& input) const {
  std::array<char, 64 << 10> bytes{};
  const ssize_t count = AwaitInput(socket) ? recv(socket, bytes.data(), bytes.size(), 0) : 0;
  if (count > 0) input.append(bytes.data(), count);
  return count > 0;
}

bool HttpServer::Send(int socket, std::string_view bytes) const {
  while (!bytes.empty()) {
    std::array<pollfd, 2> waits{{{socket, POLLOUT}, {closing_.get(), POLLIN}}};
    if (poll(waits.data(), waits.size(), -1) < 0) continue;
    if (waits[1].revents != 0) return false;
    const ssize_t count = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

std::optional<HttpServer::Request> HttpServer::ReadRequest(int socket, std::string& input) const {
  while (input.find("\r\n\r\n") == std::string::npos) {
    if (!Receive(socket, input)) return std::nullopt;
  }
  const size_t end = input.find("\r\n\r\n");
  Request request = ParseHead(input.substr(0, end));
  input.erase(0, end + 4);
  if (request.Header("expect") == "100-continue") Send(socket, "HTTP/1.1 100 Continue\r\n\r\n");
  const size_t size = std::stoul("0" + request.Header("content-length"));
  while (input.size() < size) {
    if (!Receive(socket, input)) return std::nullopt;
  }
  request.body = input.substr(0, size);
  input.erase(0, size);
  return request;
}

HttpServer::Response ServeBytes(const HttpServer::Request& request, const std::string& bytes,
                                const std::string& etag) {
  HttpServer::Response response{.headers = {{"ETag", absl::StrCat("\"", etag, "\"")}}};
  const std::vector<std::string> range =
      absl::StrSplit(request.Header("range"), absl::ByAnyChar("=-"));
  if (range.size() != 3) {
    response.body = bytes;
    return response;
  }
  const size_t begin = std::stoul(range[1]);
  if (begin >= bytes.size()) return {.status = 416};
  response.status = 206;
  response.body = bytes.substr(begin, std::stoul(range[2]) + 1 - begin);
  response.headers["Content-Range"] =
      absl::StrCat("bytes ", begin, "-", begin + response.body.size() - 1, "/", bytes.size());
  return response;
}

}  // namespace convoy::test
