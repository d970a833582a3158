// Where S3 is and who asks it, as the AWS_* variables say. Nothing here asks a cloud's instance
// metadata service, or any other server.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "remote/url_parts.h"

namespace convoy {

struct S3Settings {
  // Reads the variables, and the file of credentials if they give no keys. Call it for each
  // request, so that keys that were renewed in the file take effect.
  static absl::StatusOr<S3Settings> FromEnvironment();

  // Returns the http:// or https:// URL of the object or bucket that an s3:// URL names.
  absl::StatusOr<std::string> Resolve(const UrlParts& url) const;

  std::string endpoint;  // It is empty for Amazon's own S3.
  std::string region = "us-east-1";
  std::string access_key;  // Without keys, requests are not signed, which suits a public bucket.
  std::string secret_key;
  std::string session_token;
};

// Returns whether `name` can be a region's, and so is safe in a host's name.
bool IsRegionName(const std::string& name);

}  // namespace convoy
