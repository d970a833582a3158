// MinIO on loopback, which checks signatures as S3 does. Tests that need it have RealS3 in their
// name, and skip themselves unless CONVOY_TEST_MINIO names its program.
#pragma once

#include <optional>
#include <string>

#include "tests/support/files.h"
#include "tests/support/process.h"
#include "tests/support/variables.h"

namespace convoy::test {

// Serves s3://bucket over TLS, with a certificate that the openssl command makes. While it lives,
// the process's AWS_* variables point to it. Its constructor and Put throw if they fail.
class MinioServer {
 public:
  static constexpr const char* kAccessKey = "test-user";
  static constexpr const char* kSecretKey = "test/pass+word:1";
  static constexpr const char* kRegion = "eu-west-1";
  static constexpr const char* kWhySkipped = "Set CONVOY_TEST_MINIO to the path of MinIO's server.";

  static std::optional<std::string> Program();

  MinioServer();

  const std::string& host() const { return host_; }  // With its port.
  std::string ca_file() const { return folder_ / "certs/public.crt"; }

  static void Put(const std::string& key, const std::string& bytes);

 private:
  TempDirectory folder_;
  const std::string host_;
  const ScopedVariables variables_;
  std::optional<Process> process_;
};

}  // namespace convoy::test
