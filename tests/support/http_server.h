// An HTTP server on loopback whose answers a test decides, also the slow and the broken ones.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/internal/descriptor.h"

namespace convoy::test {

// The constructor throws if the server cannot listen. The destructor closes all connections.
class HttpServer {
 public:
  struct Request {
    // Returns the header `name`, which must be in lower case, or an empty string.
    std::string Header(const std::string& name) const;

    std::string method;
    std::string target;                        // The path and the query, as they were sent.
    std::string path;                          // It is decoded.
    std::map<std::string, std::string> query;  // It is decoded.
    std::map<std::string, std::string> headers;
    std::string body;
  };

  struct Response {
    enum class Fault {
      kNone,
      kClose,  // Closes the connection in place of an answer.
      kHang,   // Sends nothing more, until the client leaves.
    };

    int status = 200;
    std::string body;
    std::map<std::string, std::string> headers;  // The server adds Content-Length.
    Fault fault = Fault::kNone;
    // If it is set, the fault comes after the headers and this many bytes of the body.
    std::optional<size_t> fault_after;
  };

  // Each connection has a thread, so several calls of the handler can run at once.
  using Handler = std::function<Response(const Request&)>;

  // With the port of a server that has been destroyed, it stands for that server's restart.
  explicit HttpServer(Handler handler, int port = 0);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  int port() const { return port_; }
  std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }
  int connections() const { return connections_; }
  // Returns the requests so far, in the order in which they arrived.
  std::vector<Request> requests() const;

 private:
  void Accept();
  void Serve(int socket);
  bool AwaitInput(int socket) const;
  bool Receive(int socket, std::string& input) const;
  bool Send(int socket, std::string_view bytes) const;
  std::optional<Request> ReadRequest(int socket, std::string& input) const;

  const Handler handler_;
  Descriptor listener_;
  Descriptor closing_;  // An event that becomes readable in the destructor.
  int port_ = 0;
  std::atomic<int> connections_ = 0;
  mutable std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread acceptor_;
};

// Answers a GET of a file as a web server does: with `etag`, and with only the range that the
// request asks for.
HttpServer::Response ServeBytes(const HttpServer::Request& request, const std::string& bytes,
                                const std::string& etag);

}  // namespace convoy::test
