// The uploads of remote/internal/s3.h.
#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/internal/macros.h"
#include "remote/internal/in_parallel.h"
#include "remote/internal/s3.h"
#include "remote/s3_key.h"
#include "remote/xml.h"

namespace convoy::s3 {
namespace {

constexpr uint64_t kMostParts = 10'000;
constexpr size_t kPartsAtOnce = 4;

absl::StatusOr<std::string> ReadPart(const ReadableFile& file, uint64_t begin, uint64_t most) {
  std::string bytes(std::min(most, file.size() - begin), '\0');
  CONVOY_RETURN_IF_ERROR(file.ReadAt(begin, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

absl::Status Abort(ObjectClient& client, const std::string& url, const std::string& id) {
  const absl::Status status =
      client.Send({.method = "DELETE", .url = url, .query = {{"uploadId", id}}}).status();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::Status Complete(ObjectClient& client, const std::string& url, const std::string& id,
                      const std::vector<std::string>& etags) {
  std::string xml = "<CompleteMultipartUpload>";
  for (size_t i = 0; i < etags.size(); ++i) {
    absl::StrAppend(&xml, "<Part><PartNumber>", i + 1, "</PartNumber><ETag>",
                    absl::StrReplaceAll(etags[i], {{"&", "&amp;"}, {"<", "&lt;"}}),
                    "</ETag></Part>");
  }
  xml += "</CompleteMultipartUpload>";
  // The server may take minutes to join the parts.
  return client
      .Send({.method = "POST",
             .url = url,
             .query = {{"uploadId", id}},
             .headers = {{"content-type", "application/xml"}},
             .body = xml,
             .extra_patience = absl::Minutes(4)})
      .status();
}

absl::Status UploadInParts(ObjectClient& client, const std::string& url, const ReadableFile& file,
                           uint64_t part_bytes) {
  CONVOY_ASSIGN_OR_RETURN(const HttpResponse begun,
                          client.Send({.method = "POST", .url = url, .query = {{"uploads", ""}}}));
  const std::string id = XmlText(begun.body, "UploadId");
  if (id.empty()) return absl::FailedPreconditionError("the server began no upload in parts");

  std::vector<std::string> etags((file.size() + part_bytes - 1) / part_bytes);
  const auto send_part = [&](ObjectClient& own, size_t index) -> absl::Status {
    CONVOY_ASSIGN_OR_RETURN(const std::string bytes,
                            ReadPart(file, index * part_bytes, part_bytes));
    CONVOY_ASSIGN_OR_RETURN(
        const HttpResponse stored,
        own.Send({.method = "PUT",
                  .url = url,
                  .query = {{"partNumber", absl::StrCat(index + 1)}, {"uploadId", id}},
                  .body = bytes}));
    etags[index] = stored.Header("etag");
    return absl::OkStatus();
  };
  absl::Status status = InParallel(etags.size(), kPartsAtOnce, client.options(), send_part);
  if (status.ok()) status = Complete(client, url, id, etags);
  if (!status.ok()) {
    // This gets one short attempt, even after a stop. If it fails, AbortUploads finds the parts.
    ObjectClient briefly({.attempts = 1, .stall_timeout = absl::Seconds(1)});
    Abort(briefly, url, id).IgnoreError();
  }
  return status;
}

absl::Status AbortAll(ObjectClient& client, const Key& prefix) {
  // Each call takes one page of up to 1,000 uploads, and leaves any others to the next.
  CONVOY_ASSIGN_OR_RETURN(
      const HttpResponse page,
      client.Send({.url = prefix.bucket_url, .query = {{"prefix", prefix.key}, {"uploads", ""}}}));
  for (const absl::string_view upload : XmlElements(page.body, "Upload")) {
    const std::string key = XmlText(upload, "Key");
    const std::string id = XmlText(upload, "UploadId");
    if (!key.starts_with(prefix.key) || id.empty()) continue;
    CONVOY_RETURN_IF_ERROR(Abort(client, prefix.UrlOf(key), id));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Upload(ObjectClient& client, const std::string& url, const ReadableFile& file,
                    uint64_t part_bytes) {
  if (file.size() > part_bytes) {
    part_bytes = std::max(part_bytes, (file.size() + kMostParts - 1) / kMostParts);
    return Cannot("write", url, UploadInParts(client, url, file, part_bytes));
  }
  CONVOY_ASSIGN_OR_RETURN(const std::string bytes, ReadPart(file, 0, part_bytes));
  return Put(client, url, bytes);
}

absl::Status AbortUploads(ObjectClient& client, const std::string& prefix) {
  return Cannot("discard the unfinished uploads in", prefix, AbortAll(client, Key(prefix)));
}

}  // namespace convoy::s3
