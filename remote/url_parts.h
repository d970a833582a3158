// Splits a URL into its parts. It accepts any text and needs no libcurl, since even a malformed URL
// must lose its secrets before an error shows it.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace convoy {

struct UrlParts {
  bool IsLoopback() const;

  std::string scheme;     // In lower case, without "://".
  std::string user_info;  // The user and password with their '@', or empty.
  std::string host;       // With its port. In S3 it is the bucket.
  std::string path;       // With its first slash.
  // The query and the fragment, with their '?' or '#'. Other schemes than HTTP's have none, and
  // those characters are part of their path.
  std::string query;
};

// Returns empty parts if `url` is no URL.
UrlParts SplitUrl(absl::string_view url);

}  // namespace convoy
