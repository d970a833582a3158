#include "remote/internal/http_client.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "remote/curl_library.h"
#include "remote/url_parts.h"

namespace convoy {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr int64_t kProgressBytes = 4096;
constexpr size_t kMostHeaders = 1000;

bool HasControlCharacter(absl::string_view text) {
  return std::ranges::any_of(text, absl::ascii_iscntrl);
}

absl::StatusCode CodeOf(CURLcode result) {
  switch (result) {
    case CURLE_BAD_FUNCTION_ARGUMENT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
      return absl::StatusCode::kInvalidArgument;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_TOO_MANY_REDIRECTS:
      return absl::StatusCode::kFailedPrecondition;
    default:
      return absl::StatusCode::kUnavailable;
  }
}

}  // namespace

// One request and its response. libcurl runs only inside Await, and only while no received bytes
// are waiting. So a reader that is slow or idle holds the server back through TCP, and uses no
// memory.
class HttpClient::Transfer {
 public:
  Transfer(const CurlLibrary& curl, CURLM* multi, const HttpRequest& request)
      : curl_(curl),
        multi_(multi),
        timeout_(request.timeout),
        stall_timeout_(request.stall_timeout) {}
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    curl_.multi_remove_handle(multi_, easy_);
    curl_.easy_cleanup(easy_);
    curl_.slist_free_all(request_headers_);
  }

  absl::Status Start(const HttpRequest& request) {
    if (HasControlCharacter(request.url)) {
      return absl::InvalidArgumentError("the URL holds a control character");
    }
    CONVOY_RETURN_IF_ERROR(SetHeaders(request.headers));
    SetRoute(request);
    SetMethod(request);
    SetSecurity(request);
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_QUICK_EXIT, 1L);  // A request that is stopped does not wait for a name server.
    Set(CURLOPT_BUFFERSIZE, 32L << 10);
    Set(CURLOPT_ERRORBUFFER, details_.data());
    Set(CURLOPT_HEADERFUNCTION, &Transfer::OnHeader);
    Set(CURLOPT_HEADERDATA, this);
    Set(CURLOPT_WRITEFUNCTION, &Transfer::OnBody);
    Set(CURLOPT_WRITEDATA, this);
    if (was_refused_ || curl_.multi_add_handle(multi_, easy_) != CURLM_OK) {
      return absl::FailedPreconditionError("this libcurl was built without an option it needs");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<HttpResponse> AwaitHeaders(const StopCheck& stop) {
    CONVOY_RETURN_IF_ERROR(Await(stop));
    long status = 0;
    curl_.easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &status);
    return HttpResponse{.status = static_cast<int>(status), .headers = std::move(headers_)};
  }

  absl::StatusOr<size_t> Read(std::span<std::byte> out, const StopCheck& stop) {
    CONVOY_RETURN_IF_ERROR(Await(stop));
    const size_t count = std::min(out.size(), received_.size() - taken_);
    if (count > 0) std::memcpy(out.data(), received_.data() + taken_, count);
    taken_ += count;
    return count;
  }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    was_refused_ |= curl_.easy_setopt(easy_, option, value) != CURLE_OK;
  }

  absl::Status SetHeaders(const HttpHeaders& headers) {
    for (const auto& [name, value] : headers) {
      if (HasControlCharacter(name) || HasControlCharacter(value)) {
        return absl::InvalidArgumentError(
            absl::StrCat("the header ", Printable(name), " holds a control character"));
      }
      request_headers_ =
          curl_.slist_append(request_headers_, absl::StrCat(name, ": ", value).c_str());
    }
    Set(CURLOPT_HTTPHEADER, request_headers_);
    Set(CURLOPT_USERAGENT, "convoy");
    return absl::OkStatus();
  }

  void SetRoute(const HttpRequest& request) {
    const UrlParts url = SplitUrl(request.url);
    Set(CURLOPT_URL, request.url.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    // HTTP/2 would let a server send far ahead of the reader.
    Set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    if (url.IsLoopback()) Set(CURLOPT_PROXY, "");
    if (!request.follow_redirects) return;
    Set(CURLOPT_FOLLOWLOCATION, 1L);
    Set(CURLOPT_MAXREDIRS, 10L);
    Set(CURLOPT_REDIR_PROTOCOLS_STR, url.scheme == "https" ? "https" : "http,https");
  }

  void SetMethod(const HttpRequest& request) {
    if (request.method == "GET") return;
    if (request.method == "HEAD") return Set(CURLOPT_NOBODY, 1L);
    Set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    if (request.method == "DELETE" && request.body.empty()) return;
    Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    Set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
  }

  void SetSecurity(const HttpRequest& request) {
    const TlsOptions& tls = request.tls;
    if (!tls.ca_file.empty()) {
      Set(CURLOPT_CAINFO, tls.ca_file.c_str());
      curl_.easy_setopt(easy_, CURLOPT_CAPATH, nullptr);  // Not every TLS library has this one.
    }
    if (!tls.client_certificate.empty()) Set(CURLOPT_SSLCERT, tls.client_certificate.c_str());
    Set(CURLOPT_SSL_VERIFYPEER, tls.verify ? 1L : 0L);
    Set(CURLOPT_SSL_VERIFYHOST, tls.verify ? 2L : 0L);
    if (!request.signature) return;
    Set(CURLOPT_AWS_SIGV4, absl::StrCat("aws:amz:", request.signature->region, ":s3").c_str());
    Set(CURLOPT_USERNAME, request.signature->access_key.c_str());
    Set(CURLOPT_PASSWORD, request.signature->secret_key.c_str());
  }

  static size_t OnHeader(char* data, size_t /*one*/, size_t size, void* self) {
    HttpHeaders& headers = static_cast<Transfer*>(self)->headers_;
    const absl::string_view line(data, size);
    if (absl::StartsWith(line, "HTTP/")) {
      headers.clear();  // The earlier ones belong to a redirect or an interim response.
    } else if (const size_t colon = line.find(':'); colon != absl::string_view::npos) {
      headers[absl::AsciiStrToLower(line.substr(0, colon))] =
          std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
    }
    return headers.size() <= kMostHeaders ? size : 0;
  }

  static size_t OnBody(char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.received_.append(data, size);
    transfer.all_received_ += static_cast<int64_t>(size);
    return size;
  }

  // Waits until there are bytes of the body to take, or the response has ended.
  absl::Status Await(const StopCheck& stop) {
    if (taken_ < received_.size()) return absl::OkStatus();
    received_.clear();
    taken_ = 0;
    while (!result_) {
      if (stop && stop()) return absl::CancelledError("it was interrupted");
      const auto start = std::chrono::steady_clock::now();
      Perform();
      if (!received_.empty()) return absl::OkStatus();
      if (result_) break;
      CONVOY_RETURN_IF_ERROR(CheckTime());
      curl_.multi_poll(multi_, nullptr, 0, kPollMilliseconds, nullptr);
      waited_ += absl::FromChrono(std::chrono::steady_clock::now() - start);
    }
    return *result_ == CURLE_OK ? absl::OkStatus() : absl::Status(CodeOf(*result_), Cause());
  }

  void Perform() {
    int count = 0;
    if (curl_.multi_perform(multi_, &count) != CURLM_OK) result_ = CURLE_FAILED_INIT;
    while (const CURLMsg* message = curl_.multi_info_read(multi_, &count)) {
      if (message->msg == CURLMSG_DONE) result_ = message->data.result;
    }
  }

  absl::Status CheckTime() {
    curl_off_t sent = 0;
    curl_.easy_getinfo(easy_, CURLINFO_SIZE_UPLOAD_T, &sent);
    if (sent + all_received_ >= moved_at_progress_ + kProgressBytes) {
      moved_at_progress_ = sent + all_received_;
      waited_at_progress_ = waited_;
    }
    if (waited_ <= timeout_ && waited_ - waited_at_progress_ <= stall_timeout_) {
      return absl::OkStatus();
    }
    return absl::UnavailableError(
        absl::StrCat("the server did not answer within ",
                     absl::FormatDuration(waited_ > timeout_ ? timeout_ : stall_timeout_)));
  }

  // libcurl's details name the host and the system's reason. But some quote a URL, such as that of
  // a redirect or a proxy, and those give way to the general text of the code.
  std::string Cause() const {
    const absl::string_view details = details_.data();
    const bool may_hold_secrets = *result_ == CURLE_URL_MALFORMAT ||
                                  absl::StrContains(details, "://") ||
                                  details.find_first_of("@?") != absl::string_view::npos;
    return details.empty() || may_hold_secrets ? curl_.easy_strerror(*result_) : Printable(details);
  }

  const CurlLibrary& curl_;
  CURLM* const multi_;
  CURL* const easy_ = curl_.easy_init();
  curl_slist* request_headers_ = nullptr;
  bool was_refused_ = false;  // Whether libcurl has refused an option.
  std::array<char, CURL_ERROR_SIZE> details_{};

  HttpHeaders headers_;
  std::string received_;  // The bytes from `taken_` on have not been read yet.
  size_t taken_ = 0;
  std::optional<CURLcode> result_;  // It is set when the response has ended.

  // Only the time spent in Await counts toward the timeouts.
  const absl::Duration timeout_;
  const absl::Duration stall_timeout_;
  absl::Duration waited_;
  absl::Duration waited_at_progress_;
  int64_t all_received_ = 0;
  int64_t moved_at_progress_ = 0;
};

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

absl::Status HttpClient::CheckIsAvailable() { return CurlLibrary::Get().status(); }

HttpClient::HttpClient()
    : connections_(nullptr, [](void* multi) { (*CurlLibrary::Get())->multi_cleanup(multi); }) {}

HttpClient::~HttpClient() = default;

absl::StatusOr<HttpResponse> HttpClient::Send(const HttpRequest& request, const StopCheck& stop) {
  CONVOY_ASSIGN_OR_RETURN(HttpResponse response, Begin(request, stop));
  CONVOY_ASSIGN_OR_RETURN(response.body, ReadRest(request.most_response_bytes, stop));
  return response;
}

absl::StatusOr<HttpResponse> HttpClient::Begin(const HttpRequest& request, const StopCheck& stop) {
  CONVOY_ASSIGN_OR_RETURN(const CurlLibrary* const curl, CurlLibrary::Get());
  transfer_.reset();
  if (!connections_) connections_.reset(curl->multi_init());
  auto transfer = std::make_unique<Transfer>(*curl, connections_.get(), request);
  CONVOY_RETURN_IF_ERROR(transfer->Start(request));
  CONVOY_ASSIGN_OR_RETURN(HttpResponse response, transfer->AwaitHeaders(stop));
  transfer_ = std::move(transfer);
  return response;
}

absl::StatusOr<size_t> HttpClient::Read(std::span<std::byte> out, const StopCheck& stop) {
  if (!transfer_) return absl::FailedPreconditionError("no response is being read");
  absl::StatusOr<size_t> count = transfer_->Read(out, stop);
  if (!count.ok()) transfer_.reset();
  return count;
}

absl::StatusOr<std::string> HttpClient::ReadRest(size_t most, const StopCheck& stop) {
  std::string body;
  std::array<char, 16 << 10> piece{};
  while (body.size() <= most) {
    CONVOY_ASSIGN_OR_RETURN(const size_t count,
                            Read(std::as_writable_bytes(std::span(piece)), stop));
    if (count == 0) return body;
    body.append(piece.data(), count);
  }
  transfer_.reset();
  return absl::ResourceExhaustedError(
      absl::StrCat("the server's answer is longer than the limit of ", most, " bytes"));
}

std::string PercentEncode(absl::string_view text) {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' || c == '~') {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

}  // namespace convoy
