// A stand-in for S3 on loopback, which keeps one bucket, s3://bucket, in memory. It checks the
// access key but not the signature, which the tests against a real server do.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "tests/support/http_server.h"
#include "tests/support/variables.h"

namespace convoy::test {

// While it lives, the process's AWS_* variables point to it, and child processes inherit them.
// Thread-safe.
class S3Server {
 public:
  using Request = HttpServer::Request;
  using Response = HttpServer::Response;

  static constexpr const char* kAccessKey = "TESTACCESSKEY4711";
  static constexpr const char* kSecretKey = "test/secret+key0815";
  static constexpr const char* kSessionToken = "test-session-token-2342";

  // A listing has at most `page_size` entries in one answer.
  explicit S3Server(size_t page_size = 1000);

  const HttpServer& http() const { return http_; }

  void Put(const std::string& key, std::string bytes);
  void Remove(const std::string& key);
  std::map<std::string, std::string> objects() const;  // By key.
  size_t unfinished_uploads() const;

  // Has `interceptor` see each later request first. If it returns a response, that is the answer.
  // Several calls of it can run at once. An empty one ends that.
  using Interceptor = std::function<std::optional<Response>(const Request&)>;
  void Intercept(Interceptor interceptor);

  // Returns an error in S3's form.
  static Response Error(int status, const std::string& code, const std::string& message = "");

 private:
  struct Upload {
    std::string key;
    std::map<int, std::string> parts;
  };

  Response Handle(const Request& request);
  Response ListObjects(std::map<std::string, std::string> query) const;
  Response ListUploads(const std::string& prefix) const;
  Response ContinueUpload(const Request& request);

  const size_t page_size_;
  mutable std::mutex mutex_;
  std::map<std::string, std::string> objects_;
  std::map<std::string, Upload> uploads_;  // By id.
  int uploads_begun_ = 0;
  Interceptor interceptor_;
  HttpServer http_;
  ScopedVariables variables_;
};

}  // namespace convoy::test
