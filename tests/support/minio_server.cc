#include "tests/support/minio_server.h"

#include <filesystem>
#include <stdexcept>

#include "convoy/core/status.h"
#include "core/internal/environment.h"
#include "remote/internal/s3.h"
#include "tests/support/http_server.h"

namespace convoy::test {

std::optional<std::string> MinioServer::Program() { return FromEnvironment("CONVOY_TEST_MINIO"); }

MinioServer::MinioServer()
    : host_("127.0.0.1:" + std::to_string(HttpServer(nullptr).port())),  // That port is free.
      variables_({{"AWS_ENDPOINT_URL", "https://" + host_},
                  {"AWS_ENDPOINT_URL_S3", std::nullopt},
                  {"AWS_ACCESS_KEY_ID", kAccessKey},
                  {"AWS_SECRET_ACCESS_KEY", kSecretKey},
                  {"AWS_SESSION_TOKEN", std::nullopt},
                  {"AWS_REGION", kRegion},
                  {"AWS_CA_BUNDLE", ca_file()},
                  {"MINIO_ROOT_USER", kAccessKey},
                  {"MINIO_ROOT_PASSWORD", kSecretKey},
                  {"MINIO_SITE_REGION", kRegion},
                  {"MINIO_UPDATE", "off"},
                  {"MINIO_CALLHOME_ENABLE", "off"},
                  {"MINIO_BROWSER", "off"}}) {
  std::filesystem::create_directories(folder_ / "certs");
  const ProcessResult made = RunProcess(
      {"openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-addext",
       "subjectAltName=IP:127.0.0.1", "-keyout", folder_ / "certs/private.key", "-out", ca_file()});
  if (made.exit_code != 0) throw std::runtime_error("Cannot make a certificate: " + made.err);
  process_.emplace(Command{Program().value(), "server", "--address", host_, "--certs-dir",
                           folder_ / "certs", folder_ / "data"});
  // The attempts go on until the server is up.
  ObjectClient client({.attempts = 14});
  const absl::Status status = client.Send({.method = "PUT", .url = "s3://bucket"}).status();
  if (!status.ok()) throw std::runtime_error(status.ToString() + "\n" + process_->err());
}

void MinioServer::Put(const std::string& key, const std::string& bytes) {
  ObjectClient client{RemoteOptions()};
  ThrowIfFailed(s3::Put(client, "s3://bucket/" + key, bytes));
}

}  // namespace convoy::test
