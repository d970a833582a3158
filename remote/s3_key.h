// An s3:// URL as a bucket and a key.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"

namespace convoy::s3 {

struct Key {
  explicit Key(const std::string& url)
      : bucket_url(url.substr(0, url.find('/', sizeof "s3://" - 1))),
        key(url.size() > bucket_url.size() ? url.substr(bucket_url.size() + 1) : "") {}

  // Returns the URL of another key in the same bucket.
  std::string UrlOf(const std::string& other) const { return absl::StrCat(bucket_url, "/", other); }

  std::string bucket_url;  // Such as "s3://bucket".
  std::string key;
};

}  // namespace convoy::s3
