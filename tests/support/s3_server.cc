#include "tests/support/s3_server.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace convoy::test {
namespace {

std::string Element(const std::string& name, const std::string& text) {
  return absl::StrCat("<", name, ">",
                      absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {"\"", "&#34;"}}),
                      "</", name, ">");
}

std::string TagOf(const std::string& bytes) {
  return absl::StrCat(absl::Hex(std::hash<std::string>()(bytes)));
}

}  // namespace

S3Server::S3Server(size_t page_size)
    : page_size_(page_size),
      http_([this](const Request& request) { return Handle(request); }),
      variables_({{"AWS_ENDPOINT_URL", http_.url()},
                  {"AWS_ENDPOINT_URL_S3", std::nullopt},
                  {"AWS_ACCESS_KEY_ID", kAccessKey},
                  {"AWS_SECRET_ACCESS_KEY", kSecretKey},
                  {"AWS_SESSION_TOKEN", kSessionToken},
                  {"AWS_REGION", "us-east-1"},
                  {"AWS_PROFILE", std::nullopt},
                  {"AWS_SHARED_CREDENTIALS_FILE", "/dev/null"},
                  {"AWS_MAX_ATTEMPTS", "3"}}) {}

void S3Server::Put(const std::string& key, std::string bytes) {
  const std::lock_guard lock(mutex_);
  objects_[key] = std::move(bytes);
}

void S3Server::Remove(const std::string& key) {
  const std::lock_guard lock(mutex_);
  objects_.erase(key);
}

std::map<std::string, std::string> S3Server::objects() const {
  const std::lock_guard lock(mutex_);
  return objects_;
}

size_t S3Server::unfinished_uploads() const {
  const std::lock_guard lock(mutex_);
  return uploads_.size();
}

void S3Server::Intercept(Interceptor interceptor) {
  const std::lock_guard lock(mutex_);
  interceptor_ = std::move(interceptor);
}

S3Server::Response S3Server::Error(int status, const std::string& code,
                                   const std::string& message) {
  return {.status = status,
          .body = absl::StrCat("<Error>", Element("Code", code), Element("Message", message),
                               "</Error>")};
}

S3Server::Response S3Server::Handle(const Request& request) {
  std::unique_lock lock(mutex_);
  if (const Interceptor interceptor = interceptor_) {
    lock.unlock();
    if (std::optional<Response> response = interceptor(request)) return *std::move(response);
    lock.lock();
  }
  if (!absl::StrContains(request.Header("authorization"), absl::StrCat("=", kAccessKey, "/"))) {
    return Error(403, "AccessDenied", "Access Denied.");
  }
  std::map<std::string, std::string> query = request.query;
  if (request.path == "/bucket") {
    return query.contains("uploads") ? ListUploads(query["prefix"]) : ListObjects(query);
  }
  if (!request.path.starts_with("/bucket/")) return Error(404, "NoSuchBucket");
  const std::string key = request.path.substr(sizeof "/bucket/" - 1);
  if (query.contains("uploadId")) return ContinueUpload(request);
  if (query.contains("uploads")) {
    const std::string id = absl::StrCat("upload+", ++uploads_begun_, "=");
    uploads_[id].key = key;
    return {.body = Element("UploadId", id)};
  }
  if (request.method == "PUT") {
    objects_[key] = request.body;
    return {};
  }
  if (request.method == "DELETE") {
    objects_.erase(key);
    return {.status = 204};
  }
  if (!objects_.contains(key)) return Error(404, "NoSuchKey", "The specified key does not exist.");
  return ServeBytes(request, objects_[key], TagOf(objects_[key]));
}

S3Server::Response S3Server::ListObjects(std::map<std::string, std::string> query) const {
  const std::string& prefix = query["prefix"];
  std::string last = std::max(query["continuation-token"], query["start-after"]);
  std::string xml = "<ListBucketResult>" + Element("Prefix", prefix);
  size_t count = 0;
  for (const auto& [key, bytes] : objects_) {
    const size_t slash = query.contains("delimiter") ? key.find('/', prefix.size()) : key.npos;
    const std::string entry = slash == key.npos ? key : key.substr(0, slash + 1);
    if (!key.starts_with(prefix) || entry <= last) continue;
    if (count++ == page_size_) {
      xml += Element("IsTruncated", "true") + Element("NextContinuationToken", last);
      break;
    }
    last = entry;
    xml += slash != key.npos
               ? absl::StrCat("<CommonPrefixes>", Element("Prefix", entry), "</CommonPrefixes>")
               : absl::StrCat("<Contents>", Element("Key", key),
                              Element("ETag", absl::StrCat("\"", TagOf(bytes), "\"")),
                              Element("Size", absl::StrCat(bytes.size())), "</Contents>");
  }
  return {.body = xml + "</ListBucketResult>"};
}

S3Server::Response S3Server::ListUploads(const std::string& prefix) const {
  std::string xml = "<ListMultipartUploadsResult>";
  for (const auto& [id, upload] : uploads_) {
    if (!upload.key.starts_with(prefix)) continue;
    absl::StrAppend(&xml, "<Upload>", Element("Key", upload.key), Element("UploadId", id),
                    "</Upload>");
  }
  return {.body = xml + "</ListMultipartUploadsResult>"};
}

S3Server::Response S3Server::ContinueUpload(const Request& request) {
  const auto found = uploads_.find(request.query.at("uploadId"));
  if (found == uploads_.end()) return Error(404, "NoSuchUpload");
  Upload& upload = found->second;
  if (request.method == "PUT") {
    upload.parts[std::stoi(request.query.at("partNumber"))] = request.body;
    return {.headers = {{"ETag", TagOf(request.body)}}};
  }
  if (request.method == "POST") {
    std::string whole;
    for (const auto& [number, bytes] : upload.parts) {
      const std::string entry =
          Element("PartNumber", absl::StrCat(number)) + Element("ETag", TagOf(bytes));
      if (!absl::StrContains(request.body, entry)) return Error(400, "InvalidPart");
      whole += bytes;
    }
    objects_[upload.key] = std::move(whole);
  }
  uploads_.erase(found);
  return {};
}

}  // namespace convoy::test
