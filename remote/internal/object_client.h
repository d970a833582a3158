// Sends requests about objects, in S3 or on a web server. It signs them, repeats them, and turns a
// refusal into an error that holds no secret. remote/internal/s3.h has the operations of S3 itself.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "convoy/remote/objects.h"
#include "remote/internal/http_client.h"

namespace convoy {

struct ObjectRequest {
  std::string method = "GET";
  std::string url;                           // An s3://, https:// or http:// URL.
  std::map<std::string, std::string> query;  // Only for S3. The values are not encoded yet.
  HttpHeaders headers;
  absl::string_view body;
  absl::Duration extra_patience;  // It is added to the stall timeout.
};

// Keeps its connection open between requests. One thread at a time may use it.
//
// An error gives only the cause, and Cannot makes a whole message of it. Its code is NotFound for a
// missing object, OutOfRange for a range beyond its end, and Unavailable if the fault may pass.
class ObjectClient {
 public:
  explicit ObjectClient(RemoteOptions options) : options_(std::move(options)) {}

  const RemoteOptions& options() const { return options_; }

  // Returns a whole response with a status of 2xx, of at most 1 GiB. It makes several attempts.
  absl::StatusOr<HttpResponse> Send(const ObjectRequest& request);

  // Makes one attempt, and leaves the body of a response with a status of 2xx to the next two
  // methods, which are those of HttpClient.
  absl::StatusOr<HttpResponse> Begin(const ObjectRequest& request);
  absl::StatusOr<size_t> Read(std::span<std::byte> out);
  absl::StatusOr<std::string> ReadRest(size_t most);

 private:
  absl::StatusOr<HttpRequest> Prepare(const ObjectRequest& request) const;
  absl::StatusOr<HttpResponse> SendOnce(const ObjectRequest& request);

  const RemoteOptions options_;
  HttpClient http_;
  // The regions that S3 has named for buckets that lie elsewhere than the settings say.
  std::map<std::string, std::string> regions_;
};

// Returns "Cannot VERB URL: CAUSE." with the code of `cause`, and without the URL's secrets. An OK
// status stays OK.
absl::Status Cannot(absl::string_view verb, absl::string_view url, const absl::Status& cause);

// Returns the SHA-256 of `bytes` as 64 hexadecimal digits.
std::string Sha256(absl::string_view bytes);

}  // namespace convoy
