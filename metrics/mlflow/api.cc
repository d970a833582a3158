#include "metrics/mlflow/api.h"

#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"

namespace convoy::mlflow {
namespace {

// The limits of mlflow/utils/validation.py. A request may have a million bytes.
constexpr size_t kMostMetricsInABatch = 1000;
constexpr size_t kMostParamsOrTagsInABatch = 100;
constexpr size_t kMostBytesOfEntries = 900'000;

constexpr size_t kMostQuotedBytes = 300;

std::string TextOf(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string StringIn(const Json& answer, const char* name) {
  return answer.contains(name) && answer[name].is_string() ? answer[name].get<std::string>() : "";
}

const char* RemedyFor(int status) {
  if (status == 401 || status == 403) {
    return ". Check MLFLOW_TRACKING_TOKEN or MLFLOW_TRACKING_USERNAME and _PASSWORD, and the "
           "server's --allowed-hosts";
  }
  return status < 400 || status == 404 ? ". Check that the URL is that of MLflow itself" : "";
}

// Only MLflow's own message is quoted. Any other body, such as a proxy's page, may echo the
// request.
absl::Status ErrorIn(int status, const Json& answer, const std::string& endpoint,
                     const std::vector<std::string>& secrets) {
  std::string quote = StringIn(answer, "message");
  for (const std::string& secret : secrets) absl::StrReplaceAll({{secret, "(hidden)"}}, &quote);
  if (!quote.empty())
    quote = absl::StrCat(": '", Printable(quote.substr(0, kMostQuotedBytes)), "'");
  const std::string message = absl::StrCat("It answers ", endpoint, " with HTTP ", status,
                                           status == 200 ? " but no JSON" : "", quote,
                                           quote.empty() ? RemedyFor(status) : "");
  return StringIn(answer, "error_code") == "RESOURCE_DOES_NOT_EXIST"
             ? absl::NotFoundError(message)
             : absl::UnavailableError(message);
}

}  // namespace

absl::StatusOr<Json> Api::Get(const std::string& endpoint,
                              const std::map<std::string, std::string>& query) {
  std::string encoded;
  for (const auto& [name, value] : query) {
    absl::StrAppend(&encoded, encoded.empty() ? "?" : "&", name, "=", PercentEncode(value));
  }
  return Call("GET", endpoint, encoded, "");
}

absl::StatusOr<Json> Api::Post(const std::string& endpoint, const Json& body) {
  return Call("POST", endpoint, "", TextOf(body));
}

absl::StatusOr<Json> Api::Call(const char* method, const std::string& endpoint,
                               const std::string& query, const std::string& body) {
  if (is_cancelled_) return absl::CancelledError("It is too slow");
  HttpRequest request = settings_.request;
  request.method = method;
  request.url = absl::StrCat(settings_.options.tracking_uri, "/api/2.0/mlflow/", endpoint, query);
  request.body = body;
  if (!body.empty()) request.headers["Content-Type"] = "application/json";
  const auto response = client_.Send(request, [this] { return is_cancelled_.load(); });
  if (!response.ok()) return absl::UnavailableError(response.status().message());

  Json answer = Json::parse(response->body, nullptr, /*allow_exceptions=*/false);
  if (response->status != 200 || !answer.is_object()) {
    return ErrorIn(response->status, answer, endpoint, settings_.secrets);
  }
  ++successes_;
  return answer;
}

Batch::Batch(Api& api, std::string run_id, Kind kind)
    : api_(api), run_id_(std::move(run_id)), kind_(kind) {}

absl::Status Batch::Add(Json entry) {
  const size_t most = kind_ == Kind::kMetrics ? kMostMetricsInABatch : kMostParamsOrTagsInABatch;
  const size_t bytes = TextOf(entry).size() + 1;
  if (entries_.size() == most || bytes_ + bytes > kMostBytesOfEntries) {
    CONVOY_RETURN_IF_ERROR(Send());
  }
  entries_.push_back(std::move(entry));
  bytes_ += bytes;
  return absl::OkStatus();
}

absl::Status Batch::Send() {
  if (entries_.empty()) return absl::OkStatus();
  constexpr std::array<const char*, 3> kMembers = {"metrics", "params", "tags"};
  Json body = {{"run_id", run_id_}};
  body[kMembers.at(static_cast<size_t>(kind_))] = std::exchange(entries_, Json::array());
  bytes_ = 0;
  return api_.Post("runs/log-batch", body).status();
}

Json ListIn(const Json& object, const char* name) {
  return object.contains(name) ? object[name] : Json::array();
}

}  // namespace convoy::mlflow
