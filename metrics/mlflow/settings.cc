#include "metrics/mlflow/settings.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "convoy/remote/url.h"
#include "core/internal/environment.h"
#include "core/internal/macros.h"

namespace convoy::mlflow {
namespace {

constexpr absl::Duration kDefaultTimeout = absl::Minutes(2);

// A file of variables that was saved on Windows leaves a carriage return at the end of each value.
std::string Variable(const char* name) {
  return std::string(absl::StripAsciiWhitespace(FromEnvironment(name).value_or("")));
}

absl::StatusOr<bool> IsTurnedOn(const char* name) {
  bool is_on = false;
  const std::string text = Variable(name);
  if (text.empty() || absl::SimpleAtob(text, &is_on)) return is_on;
  return absl::InvalidArgumentError(absl::StrCat(name, " is '", text, "'. Write true or false."));
}

absl::StatusOr<std::string> TrackingUri(absl::string_view given) {
  std::string uri(absl::StripAsciiWhitespace(given));
  if (uri.empty()) uri = Variable("MLFLOW_TRACKING_URI");
  if (uri.empty()) {
    return absl::InvalidArgumentError(
        "No MLflow server is named. Give its URL, or set MLFLOW_TRACKING_URI on the chief's host.");
  }
  uri.erase(uri.find_last_not_of('/') + 1);
  const bool is_http =
      absl::StartsWithIgnoreCase(uri, "http://") || absl::StartsWithIgnoreCase(uri, "https://");
  const auto is_plain = [](char one) {
    return absl::ascii_isgraph(one) && one != '?' && one != '#';
  };
  if (is_http && std::ranges::all_of(uri, is_plain)) return uri;
  // Without a scheme, nothing tells where a password is.
  const std::string shown = WithoutSecrets(IsUrl(uri) ? uri : uri.substr(uri.rfind('@') + 1));
  return absl::InvalidArgumentError(absl::StrCat(
      "MLflow's tracking URI, '", shown,
      "', must be a server's URL such as http://host:5000, without a '?' or a '#' and what follows "
      "them. For a folder or a database, start `mlflow server` on it."));
}

// As in MLflow's client, a user with a password wins over a token.
absl::Status AddCredentials(Settings& settings) {
  CONVOY_ASSIGN_OR_RETURN(const bool signs, IsTurnedOn("MLFLOW_TRACKING_AWS_SIGV4"));
  if (signs || !Variable("MLFLOW_TRACKING_AUTH").empty()) {
    return absl::InvalidArgumentError(
        "convoy cannot sign in to MLflow as MLFLOW_TRACKING_AWS_SIGV4 or MLFLOW_TRACKING_AUTH ask. "
        "Unset them, and use MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and _PASSWORD.");
  }
  const std::string user = Variable("MLFLOW_TRACKING_USERNAME");
  const std::string password = FromEnvironment("MLFLOW_TRACKING_PASSWORD").value_or("");
  const std::string token = Variable("MLFLOW_TRACKING_TOKEN");
  HttpHeaders& headers = settings.request.headers;
  if (!user.empty() && !password.empty()) {
    const std::string encoded = absl::Base64Escape(absl::StrCat(user, ":", password));
    headers["Authorization"] = "Basic " + encoded;
    settings.secrets = {encoded, password};
  } else if (!token.empty()) {
    if (std::ranges::any_of(token, absl::ascii_iscntrl)) {
      return absl::InvalidArgumentError(
          "MLFLOW_TRACKING_TOKEN has a line break or another control character. Copy it again.");
    }
    headers["Authorization"] = "Bearer " + token;
    settings.secrets = {token};
  }
  return absl::OkStatus();
}

absl::Status AddConnectionOptions(HttpRequest& request) {
  CONVOY_ASSIGN_OR_RETURN(const bool is_insecure, IsTurnedOn("MLFLOW_TRACKING_INSECURE_TLS"));
  request.tls = {.ca_file = Variable("MLFLOW_TRACKING_SERVER_CERT_PATH"),
                 .client_certificate = Variable("MLFLOW_TRACKING_CLIENT_CERT_PATH"),
                 .verify = !is_insecure};
  if (is_insecure && !request.tls.ca_file.empty()) {
    return absl::InvalidArgumentError(
        "MLFLOW_TRACKING_INSECURE_TLS turns off the check for which "
        "MLFLOW_TRACKING_SERVER_CERT_PATH gives a certificate. Unset one of them.");
  }
  constexpr const char* kTimeout = "MLFLOW_HTTP_REQUEST_TIMEOUT";
  if (!Variable(kTimeout).empty() && !SecondsFromEnvironment(kTimeout)) {
    return absl::InvalidArgumentError(
        absl::StrCat(kTimeout, " is '", Variable(kTimeout), "'. Give seconds, such as 120."));
  }
  request.stall_timeout = SecondsFromEnvironment(kTimeout).value_or(kDefaultTimeout);
  if (const std::string workspace = Variable("MLFLOW_WORKSPACE"); !workspace.empty()) {
    request.headers["X-MLFLOW-WORKSPACE"] = workspace;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Settings> Settings::Read(const MlflowOptions& options) {
  if (options.send_every <= absl::ZeroDuration() || options.wait_at_end < absl::ZeroDuration()) {
    return absl::InvalidArgumentError(
        "In MlflowOptions, send_every must be above 0, and wait_at_end must not be negative.");
  }
  Settings settings{.options = options,
                    .experiment_id = Variable("MLFLOW_EXPERIMENT_ID"),
                    .run_id = Variable("MLFLOW_RUN_ID")};
  CONVOY_ASSIGN_OR_RETURN(settings.options.tracking_uri, TrackingUri(options.tracking_uri));
  if (options.experiment.empty()) settings.options.experiment = Variable("MLFLOW_EXPERIMENT_NAME");
  if (settings.experiment_id.empty()) settings.experiment_id = "0";
  CONVOY_RETURN_IF_ERROR(AddCredentials(settings));
  CONVOY_RETURN_IF_ERROR(AddConnectionOptions(settings.request));
  return settings;
}

}  // namespace convoy::mlflow
