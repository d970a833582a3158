#include "remote/internal/object_client.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/internal/activity.h"
#include "core/internal/environment.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "remote/retries.h"
#include "remote/s3_settings.h"
#include "remote/url_parts.h"
#include "remote/xml.h"

namespace convoy {
namespace {

constexpr const char* kTokenHeader = "x-amz-security-token";
constexpr size_t kMostErrorBytes = 64 << 10;

// Returns the server's own words about a refusal. They may repeat what the request held, so the
// keys are taken out. Of a web server, whose secrets can be anywhere in the URL, only the code of
// an error in S3's form is quoted.
std::string QuoteServer(const HttpRequest& request, bool is_s3, const HttpResponse& response) {
  std::string words = absl::StrCat("the server answered ", response.status);
  const std::string code = XmlText(response.body, "Code");
  if (code.empty() || code.size() > 64 || !std::ranges::all_of(code, absl::ascii_isalnum)) {
    return words;
  }
  absl::StrAppend(&words, " ", code);
  std::string message = is_s3 ? XmlText(response.body, "Message") : "";
  std::vector<std::pair<std::string, std::string>> secrets;
  if (request.signature) {
    secrets = {{request.signature->access_key, "(hidden)"},
               {request.signature->secret_key, "(hidden)"}};
  }
  if (request.headers.contains(kTokenHeader)) {
    secrets.emplace_back(request.headers.at(kTokenHeader), "(hidden)");
  }
  message = absl::StrReplaceAll(message, secrets).substr(0, 300);
  if (message.empty()) return words;
  return absl::StrCat(words, " (", Printable(absl::StripSuffix(message, ".")), ")");
}

absl::Status Refusal(const HttpRequest& request, bool is_s3, const HttpResponse& response) {
  const std::string words = QuoteServer(request, is_s3, response);
  const std::string code = XmlText(response.body, "Code");
  const int status = response.status;
  if (status == 408 || status == 429 || (status >= 500 && status != 501) ||
      code == "RequestTimeout" || code == "OperationAborted") {
    return absl::UnavailableError(words);
  }
  if (code == "NoSuchBucket") {
    return absl::FailedPreconditionError(words + ". Create the bucket, or correct its name");
  }
  if (status == 404 || status == 410) return absl::NotFoundError(words + ". Check the URL");
  if (status == 416) return absl::OutOfRangeError(words);
  if (status != 401 && status != 403 && code != "ExpiredToken" && code != "InvalidToken") {
    return absl::FailedPreconditionError(
        words + (is_s3 ? ". Check AWS_ENDPOINT_URL and AWS_REGION" : ". Check the URL"));
  }
  if (!is_s3) return absl::PermissionDeniedError(words + ". A presigned URL may have expired");
  return absl::PermissionDeniedError(
      words + (request.signature
                   ? ". Check the keys, their session token, and what they may do in this bucket"
                   : ". No keys were sent. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
}

// libcurl 7.88 signs the query as it is given. So it must be in S3's canonical form: sorted,
// encoded, and with '=' even after a name without a value.
std::string CanonicalQuery(const std::map<std::string, std::string>& query) {
  const auto format = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.first, "=", PercentEncode(entry.second));
  };
  return query.empty() ? "" : "?" + absl::StrJoin(query, "&", format);
}

}  // namespace

absl::StatusOr<HttpRequest> ObjectClient::Prepare(const ObjectRequest& request) const {
  const UrlParts url = SplitUrl(request.url);
  HttpRequest http{.method = request.method,
                   .headers = request.headers,
                   .body = request.body,
                   .tls = {.ca_file = FromEnvironment("AWS_CA_BUNDLE").value_or("")},
                   .stall_timeout = options_.stall_timeout + request.extra_patience};
  if (url.scheme == "https" || url.scheme == "http") {
    http.url = absl::StrReplaceAll(request.url, {{" ", "%20"}});
    http.follow_redirects = true;
    return http;
  }
  if (url.scheme != "s3") {
    return absl::InvalidArgumentError(
        "convoy reads only s3://, https:// and http:// URLs. For another store with S3's "
        "interface, write s3:// and set AWS_ENDPOINT_URL");
  }
  CONVOY_ASSIGN_OR_RETURN(S3Settings settings, S3Settings::FromEnvironment());
  if (regions_.contains(url.host)) settings.region = regions_.at(url.host);
  CONVOY_ASSIGN_OR_RETURN(http.url, settings.Resolve(url));
  http.url += CanonicalQuery(request.query);
  if (request.method == "PUT" || request.method == "POST") {
    http.headers.emplace("content-type", "application/octet-stream");
  }
  if (settings.access_key.empty()) return http;
  http.signature = {settings.region, settings.access_key, settings.secret_key};
  // libcurl 7.88 does not add this header. With it, the server also refuses a damaged body.
  http.headers["x-amz-content-sha256"] = Sha256(request.body);
  if (!settings.session_token.empty()) http.headers[kTokenHeader] = settings.session_token;
  return http;
}

absl::StatusOr<HttpResponse> ObjectClient::Begin(const ObjectRequest& request) {
  const UrlParts url = SplitUrl(request.url);
  const bool is_s3 = url.scheme == "s3";
  while (true) {
    CONVOY_ASSIGN_OR_RETURN(const HttpRequest http, Prepare(request));
    CONVOY_ASSIGN_OR_RETURN(HttpResponse response, http_.Begin(http, options_.should_stop));
    if (response.status / 100 == 2) return response;
    response.body = ReadRest(kMostErrorBytes).value_or("");
    std::string region = response.Header("x-amz-bucket-region");
    if (region.empty()) region = XmlText(response.body, "Region");
    const bool lies_elsewhere = is_s3 && response.status <= 400 && IsRegionName(region) &&
                                regions_.emplace(url.host, region).second;
    if (!lies_elsewhere) return Refusal(http, is_s3, response);
  }
}

absl::StatusOr<size_t> ObjectClient::Read(std::span<std::byte> out) {
  ActivityScope::Progress();  // A long download must not count as a hang.
  return http_.Read(out, options_.should_stop);
}

absl::StatusOr<std::string> ObjectClient::ReadRest(size_t most) {
  ActivityScope::Progress();
  return http_.ReadRest(most, options_.should_stop);
}

absl::StatusOr<HttpResponse> ObjectClient::SendOnce(const ObjectRequest& request) {
  CONVOY_ASSIGN_OR_RETURN(HttpResponse response, Begin(request));
  CONVOY_ASSIGN_OR_RETURN(response.body, ReadRest(size_t{1} << 30));
  // S3 sends the status of a slow POST before it knows the outcome, and an error may follow.
  if (request.method == "POST" && !XmlElements(response.body, "Error").empty()) {
    return absl::UnavailableError(QuoteServer({}, /*is_s3=*/false, response));
  }
  return response;
}

absl::StatusOr<HttpResponse> ObjectClient::Send(const ObjectRequest& request) {
  Retries retries(options_);
  while (true) {
    absl::StatusOr<HttpResponse> response = SendOnce(request);
    if (response.ok()) return response;
    CONVOY_RETURN_IF_ERROR(retries.PauseAfter(response.status()));
  }
}

absl::Status Cannot(absl::string_view verb, absl::string_view url, const absl::Status& cause) {
  if (cause.ok()) return cause;
  return {cause.code(),
          absl::StrCat("Cannot ", verb, " ", WithoutSecrets(url), ": ", cause.message(), ".")};
}

std::string Sha256(absl::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace convoy
