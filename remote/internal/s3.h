// The operations of S3 that convoy uses. Each takes an s3:// URL, repeats a request that may yet
// succeed, and names the URL in its error.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/internal/file_system.h"
#include "remote/internal/object_client.h"

namespace convoy::s3 {

struct Listing {
  std::string prefix;       // A URL. The objects whose URLs begin with it are listed.
  std::string start_after;  // If it is not empty, only URLs that sort after this one are listed.
  // Whether the objects with a slash after the prefix are listed as one entry for each folder. Its
  // location ends with the slash.
  bool by_folder = false;
};

// Calls `visit` for each object, a page at a time, until it returns false. Objects come in bytewise
// order. It refuses to go beyond 10 million of them.
absl::Status List(ObjectClient& client, const Listing& listing,
                  const std::function<bool(ObjectInfo)>& visit);
absl::StatusOr<std::vector<ObjectInfo>> List(ObjectClient& client, const Listing& listing);

// These two are for small objects.
absl::StatusOr<std::string> Get(ObjectClient& client, const std::string& url);
absl::Status Put(ObjectClient& client, const std::string& url, absl::string_view bytes);

// Succeeds also if there is no such object.
absl::Status Delete(ObjectClient& client, const std::string& url);

inline constexpr uint64_t kPartBytes = 16 << 20;

// Stores a file as an object, which appears whole or not at all. A file above `part_bytes` goes in
// parts, four at a time, each of which is held in memory. The parts are larger if the file would
// have more than S3's 10,000.
absl::Status Upload(ObjectClient& client, const std::string& url, const ReadableFile& file,
                    uint64_t part_bytes = kPartBytes);

// Discards the parts of unfinished uploads under `prefix`. A killed process leaves those behind,
// and they take up space although no listing of objects shows them.
absl::Status AbortUploads(ObjectClient& client, const std::string& prefix);

}  // namespace convoy::s3
