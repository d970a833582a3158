// A small HTTP client over libcurl. It makes one attempt at a request, and leaves retries to its
// caller.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace convoy {

// Is asked about 20 times a second during a wait, which ends with Cancelled once it returns true.
// It may be empty.
using StopCheck = std::function<bool()>;

using HttpHeaders = std::map<std::string, std::string>;

struct TlsOptions {
  std::string ca_file;  // A PEM file of the authorities to trust in place of the system's.
  std::string client_certificate;  // A PEM file that also holds the certificate's key.
  bool verify = true;              // Whether to check the server's certificate.
};

// What libcurl needs to sign a request to S3 with Signature Version 4.
struct S3Signature {
  std::string region;
  std::string access_key;
  std::string secret_key;
};

struct HttpRequest {
  std::string method = "GET";
  // An http:// or https:// URL, already percent-encoded. A user and password in it are sent as
  // basic authentication.
  std::string url;
  HttpHeaders headers;     // A control character in a name or a value is refused.
  absl::string_view body;  // It is borrowed until the response has been read.
  TlsOptions tls;
  std::optional<S3Signature> signature;
  // A redirect never leads from https to http, nor takes the Authorization header to another host.
  bool follow_redirects = false;

  // The request fails when it has waited this long in all, or this long for the next 4 KiB.
  absl::Duration timeout = absl::InfiniteDuration();
  absl::Duration stall_timeout = absl::Seconds(30);
  // Send returns ResourceExhausted for a longer response.
  size_t most_response_bytes = 64 << 20;
};

struct HttpResponse {
  // Returns the value of the header `name`, which must be in lower case, or an empty string.
  std::string Header(const std::string& name) const;

  int status = 0;
  HttpHeaders headers;  // The names are in lower case.
  std::string body;     // It is the server's own text, and may repeat the request's secrets.
};

// Keeps its connections open between requests. One thread at a time may use it.
//
// Any status that the server sends, also 404 or 500, is a response and not an error. The error is
// Unavailable if another attempt may succeed, as after a timeout or a refused connection. An error
// gives only the cause, as a phrase such as "Connection refused", and holds no part of the URL but
// its host. Name the server in your own message, with WithoutSecrets of convoy/remote/url.h.
//
// The usual proxy variables, such as https_proxy, are obeyed for all hosts but loopback.
class HttpClient {
 public:
  // Returns FailedPrecondition, with the remedy, if libcurl cannot be loaded.
  static absl::Status CheckIsAvailable();

  HttpClient();  // Does no I/O, and does not load libcurl yet.
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // Sends a request, and returns the whole response.
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request, const StopCheck& stop = {});

  // Sends a request, and returns the response without its body. It abandons any earlier response.
  absl::StatusOr<HttpResponse> Begin(const HttpRequest& request, const StopCheck& stop = {});
  // Reads some of the body that Begin left, and returns the count, which is 0 only at its end.
  absl::StatusOr<size_t> Read(std::span<std::byte> out, const StopCheck& stop = {});
  // Reads all the rest of that body. Returns ResourceExhausted if it is longer than `most`.
  absl::StatusOr<std::string> ReadRest(size_t most, const StopCheck& stop = {});

 private:
  class Transfer;

  std::unique_ptr<void, void (*)(void*)> connections_;  // libcurl's multi handle.
  std::unique_ptr<Transfer> transfer_;
};

// Returns `text` with all but letters, digits and "-._~" percent-encoded, for a part of a URL.
std::string PercentEncode(absl::string_view text);

}  // namespace convoy
