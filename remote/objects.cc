#include "convoy/remote/objects.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/internal/file_system.h"
#include "core/internal/macros.h"
#include "remote/internal/in_parallel.h"
#include "remote/internal/object_client.h"
#include "remote/internal/s3.h"
#include "remote/object_piece.h"
#include "remote/retries.h"
#include "remote/s3_key.h"
#include "remote/url_parts.h"

namespace convoy {
namespace {

constexpr size_t kLookupsAtOnce = 16;

using ObjectsByUrl = std::map<std::string, ObjectInfo>;

bool IsInS3(const std::string& location) { return SplitUrl(location).scheme == "s3"; }

// It asks for the first byte. A HEAD request would not do, since a presigned URL allows only GET,
// and the answer to HEAD has no body to explain a refusal.
absl::StatusOr<ObjectInfo> AskOnce(ObjectClient& client, const std::string& url) {
  if (IsInS3(url) && s3::Key(url).key.empty()) return absl::NotFoundError("it names no object");
  const auto response = client.Begin({.url = url, .headers = {{"range", "bytes=0-0"}}});
  if (absl::IsOutOfRange(response.status())) return ObjectInfo{.location = url};  // It is empty.
  CONVOY_RETURN_IF_ERROR(response.status());
  CONVOY_ASSIGN_OR_RETURN(ObjectPiece piece, ObjectPiece::Of(*response));
  return ObjectInfo{url, piece.object_size, std::move(piece.version)};
}

absl::StatusOr<ObjectInfo> StatWith(ObjectClient& client, const std::string& location) {
  if (!IsUrl(location)) {
    CONVOY_ASSIGN_OR_RETURN(const auto file, MakePosixFileSystem()->OpenForReading(location));
    return ObjectInfo{.location = location, .size = file->size()};
  }
  Retries retries(client.options());
  while (true) {
    absl::StatusOr<ObjectInfo> object = AskOnce(client, location);
    if (object.ok()) return object;
    CONVOY_RETURN_IF_ERROR(Cannot("open", location, retries.PauseAfter(object.status())));
  }
}

// Adds to `found` what a listing tells of `urls`, which are sorted and lie in one folder. It stops
// when the listing has cost more than asking for each would, as for a few among millions.
absl::Status FindByListing(ObjectClient& client, const std::vector<std::string>& urls,
                           ObjectsByUrl& found) {
  const std::string& first = urls.front();
  const std::string& last = urls.back();
  const s3::Listing listing{
      .prefix = std::string(first.begin(), std::ranges::mismatch(first, last).in1),
      .start_after = first,  // So the first is looked up alone.
      .by_folder = true};
  size_t listed = 0;
  const absl::Status status = s3::List(client, listing, [&](ObjectInfo object) {
    const std::string url = object.location;
    if (std::ranges::binary_search(urls, url)) found[url] = std::move(object);
    return url < last && ++listed < 100 * urls.size();
  });
  // A bucket may allow its objects to be read, but not to be listed.
  return absl::IsPermissionDenied(status) ? absl::OkStatus() : status;
}

absl::StatusOr<ObjectsByUrl> ListFolders(const std::vector<std::string>& locations,
                                         const RemoteOptions& options) {
  std::map<std::string, std::vector<std::string>> folders;
  for (const std::string& location : locations) {
    if (IsInS3(location) && !s3::Key(location).key.empty()) {
      folders[location.substr(0, location.rfind('/'))].push_back(location);
    }
  }
  ObjectClient client(options);
  ObjectsByUrl found;
  for (auto& [folder, urls] : folders) {
    if (urls.size() <= kLookupsAtOnce) continue;
    std::ranges::sort(urls);
    CONVOY_RETURN_IF_ERROR(FindByListing(client, urls, found));
  }
  return found;
}

}  // namespace

absl::StatusOr<ObjectInfo> StatObject(const std::string& location, const RemoteOptions& options) {
  ObjectClient client(options);
  return StatWith(client, location);
}

absl::StatusOr<std::vector<ObjectInfo>> StatObjects(const std::vector<std::string>& locations,
                                                    const RemoteOptions& options) {
  CONVOY_ASSIGN_OR_RETURN(const ObjectsByUrl listed, ListFolders(locations, options));
  std::vector<ObjectInfo> objects(locations.size());
  const auto look_up = [&](ObjectClient& client, size_t i) -> absl::Status {
    const auto known = listed.find(locations[i]);
    CONVOY_ASSIGN_OR_RETURN(objects[i],
                            known != listed.end() ? known->second : StatWith(client, locations[i]));
    return absl::OkStatus();
  };
  const bool has_urls = std::ranges::any_of(locations, IsUrl);
  CONVOY_RETURN_IF_ERROR(
      InParallel(locations.size(), has_urls ? kLookupsAtOnce : 1, options, look_up));
  return objects;
}

absl::StatusOr<std::vector<ObjectInfo>> MatchObjects(const std::string& url_pattern,
                                                     const RemoteOptions& options) {
  ObjectClient client(options);
  std::vector<ObjectInfo> matches;
  const s3::Key pattern(url_pattern);
  const size_t wildcard =
      IsInS3(url_pattern) ? pattern.key.find_first_of("*?[") : std::string::npos;
  if (wildcard == std::string::npos) {
    absl::StatusOr<ObjectInfo> object = StatWith(client, url_pattern);
    if (absl::IsNotFound(object.status())) return matches;
    CONVOY_ASSIGN_OR_RETURN(matches.emplace_back(), std::move(object));
    return matches;
  }
  const s3::Listing listing{.prefix = pattern.UrlOf(pattern.key.substr(0, wildcard)),
                            .by_folder = pattern.key.find('/', wildcard) == std::string::npos};
  CONVOY_RETURN_IF_ERROR(s3::List(client, listing, [&](ObjectInfo object) {
    if (object.location == url_pattern) {
      matches = {std::move(object)};
      return false;
    }
    if (!object.location.ends_with('/') && fnmatch(url_pattern.c_str(), object.location.c_str(),
                                                   FNM_PATHNAME | FNM_PERIOD | FNM_NOESCAPE) == 0) {
      matches.push_back(std::move(object));
    }
    return true;
  }));
  std::ranges::sort(matches, {}, &ObjectInfo::location);
  return matches;
}

}  // namespace convoy
