#include "remote/internal/s3.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"
#include "remote/object_piece.h"
#include "remote/s3_key.h"
#include "remote/xml.h"

namespace convoy::s3 {
namespace {

constexpr int64_t kMostListed = 10'000'000;

absl::Status NotAListing() {
  return absl::FailedPreconditionError(
      "the server's answer is no listing of S3. Check AWS_ENDPOINT_URL");
}

absl::StatusOr<std::vector<ObjectInfo>> ParsePage(const std::string& xml, const Key& prefix) {
  if (!absl::StrContains(xml, "</ListBucketResult>")) return NotAListing();
  std::vector<ObjectInfo> objects;
  for (const absl::string_view entry : XmlElements(xml, "Contents")) {
    ObjectInfo& object = objects.emplace_back();
    object.location = prefix.UrlOf(XmlText(entry, "Key"));
    object.version = VersionFromETag(XmlText(entry, "ETag"));
    if (!absl::SimpleAtoi(XmlText(entry, "Size"), &object.size)) return NotAListing();
  }
  for (const absl::string_view entry : XmlElements(xml, "CommonPrefixes")) {
    objects.push_back({.location = prefix.UrlOf(XmlText(entry, "Prefix"))});
  }
  const std::string start = prefix.UrlOf(prefix.key);
  for (const ObjectInfo& object : objects) {
    if (!object.location.starts_with(start)) return NotAListing();
  }
  return objects;
}

absl::Status ListPages(ObjectClient& client, const Listing& listing,
                       const std::function<bool(ObjectInfo)>& visit) {
  const Key prefix(listing.prefix);
  ObjectRequest request{.url = prefix.bucket_url,
                        .query = {{"list-type", "2"}, {"prefix", prefix.key}}};
  if (listing.by_folder) request.query["delimiter"] = "/";
  if (!listing.start_after.empty()) request.query["start-after"] = Key(listing.start_after).key;
  for (int64_t listed = 0; listed < kMostListed;) {
    CONVOY_ASSIGN_OR_RETURN(const HttpResponse response, client.Send(request));
    CONVOY_ASSIGN_OR_RETURN(std::vector<ObjectInfo> page, ParsePage(response.body, prefix));
    // An empty page counts too, so that endless empty pages also reach the limit.
    listed += page.empty() ? 1000 : std::ssize(page);
    for (ObjectInfo& object : page) {
      if (!visit(std::move(object))) return absl::OkStatus();
    }
    if (XmlText(response.body, "IsTruncated") != "true") return absl::OkStatus();
    const std::string next = XmlText(response.body, "NextContinuationToken");
    if (next.empty() || next == std::exchange(request.query["continuation-token"], next)) {
      return NotAListing();
    }
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("it has more than ", kMostListed, " objects. Give a longer prefix"));
}

}  // namespace

absl::Status List(ObjectClient& client, const Listing& listing,
                  const std::function<bool(ObjectInfo)>& visit) {
  return Cannot("list", listing.prefix, ListPages(client, listing, visit));
}

absl::StatusOr<std::vector<ObjectInfo>> List(ObjectClient& client, const Listing& listing) {
  std::vector<ObjectInfo> objects;
  CONVOY_RETURN_IF_ERROR(List(client, listing, [&](ObjectInfo object) {
    objects.push_back(std::move(object));
    return true;
  }));
  return objects;
}

absl::StatusOr<std::string> Get(ObjectClient& client, const std::string& url) {
  absl::StatusOr<HttpResponse> response = client.Send({.url = url});
  if (!response.ok()) return Cannot("read", url, response.status());
  return std::move(response->body);
}

absl::Status Put(ObjectClient& client, const std::string& url, absl::string_view bytes) {
  return Cannot("write", url, client.Send({.method = "PUT", .url = url, .body = bytes}).status());
}

absl::Status Delete(ObjectClient& client, const std::string& url) {
  const absl::Status status = client.Send({.method = "DELETE", .url = url}).status();
  return absl::IsNotFound(status) ? absl::OkStatus() : Cannot("delete", url, status);
}

}  // namespace convoy::s3
