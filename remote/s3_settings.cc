#include "remote/s3_settings.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/internal/environment.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "remote/internal/http_client.h"

namespace convoy {
namespace {

// Returns the first of the variables that is set. A file of variables that was saved on Windows
// leaves a carriage return at the end of each, so white space is dropped.
std::string FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const std::string value(absl::StripAsciiWhitespace(FromEnvironment(name).value_or("")));
    if (!value.empty()) return value;
  }
  return "";
}

// Returns the entries under the heading [profile] of an INI file, or nullopt if it has no such
// heading.
std::optional<std::map<std::string, std::string>> FindProfile(absl::string_view text,
                                                              const std::string& profile) {
  std::optional<std::map<std::string, std::string>> entries;
  bool is_inside = false;
  for (absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), absl::ByAnyChar("\r\n"))) {
    line = absl::StripAsciiWhitespace(line);
    if (absl::ConsumePrefix(&line, "[")) {
      is_inside = absl::StripAsciiWhitespace(line.substr(0, line.find(']'))) == profile;
      if (is_inside && !entries) entries.emplace();
    } else if (const size_t equals = line.find('='); is_inside && equals != line.npos) {
      (*entries)[absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.substr(0, equals)))] =
          std::string(absl::StripAsciiWhitespace(line.substr(equals + 1)));
    }
  }
  return entries;
}

absl::Status ReadCredentialsFile(S3Settings& settings) {
  const std::string named_file = FirstVariable({"AWS_SHARED_CREDENTIALS_FILE"});
  const std::string named_profile = FirstVariable({"AWS_PROFILE"});
  const std::string path =
      named_file.empty() ? FirstVariable({"HOME"}) + "/.aws/credentials" : named_file;
  const std::string profile = named_profile.empty() ? "default" : named_profile;

  const auto file = MakePosixFileSystem()->OpenForReading(path);
  const absl::StatusOr<std::string> text = file.ok() ? ReadUpTo(**file, 1 << 20) : file.status();
  if (!text.ok() && !absl::IsNotFound(text.status())) return text.status();
  auto entries = FindProfile(text.value_or(""), profile);
  if (entries) {
    settings.access_key = (*entries)["aws_access_key_id"];
    settings.secret_key = (*entries)["aws_secret_access_key"];
    settings.session_token = (*entries)["aws_session_token"];
  }
  const bool has_keys = !settings.access_key.empty() && !settings.secret_key.empty();
  if (has_keys || (!entries && named_profile.empty())) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(path, " has no aws_access_key_id and aws_secret_access_key under [",
                   Printable(profile), "]. Add them, or set AWS_PROFILE to another profile"));
}

bool IsBucketName(const std::string& name) {
  return !name.empty() && absl::ascii_isalnum(name.front()) &&
         std::ranges::all_of(name, [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
         });
}

}  // namespace

bool IsRegionName(const std::string& name) {
  return !name.empty() && name.size() < 64 &&
         std::ranges::all_of(
             name, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; });
}

absl::StatusOr<S3Settings> S3Settings::FromEnvironment() {
  S3Settings settings{.endpoint = FirstVariable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
                      .access_key = FirstVariable({"AWS_ACCESS_KEY_ID"}),
                      .secret_key = FirstVariable({"AWS_SECRET_ACCESS_KEY"})};
  if (settings.access_key.empty() != settings.secret_key.empty()) {
    return absl::InvalidArgumentError(
        "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set. Set both, or neither");
  }
  if (settings.access_key.empty()) {
    CONVOY_RETURN_IF_ERROR(ReadCredentialsFile(settings));
  } else {
    settings.session_token = FirstVariable({"AWS_SESSION_TOKEN"});
  }
  if (std::ranges::any_of(settings.access_key, absl::ascii_iscntrl)) {
    return absl::InvalidArgumentError("the access key holds a control character. Set it again");
  }
  if (const std::string region = FirstVariable({"AWS_REGION", "AWS_DEFAULT_REGION"});
      !region.empty()) {
    settings.region = region;
  }
  if (!IsRegionName(settings.region)) {
    return absl::InvalidArgumentError("AWS_REGION is not the name of a region, such as eu-west-1");
  }
  const UrlParts endpoint = SplitUrl(settings.endpoint);
  if (!settings.endpoint.empty() &&
      ((endpoint.scheme != "https" && endpoint.scheme != "http") || endpoint.host.empty() ||
       !endpoint.user_info.empty() || !endpoint.query.empty())) {
    return absl::InvalidArgumentError(
        "AWS_ENDPOINT_URL must have the form https://HOST or http://HOST:PORT, with no user, "
        "password or query");
  }
  return settings;
}

absl::StatusOr<std::string> S3Settings::Resolve(const UrlParts& url) const {
  if (!url.user_info.empty()) {
    return absl::InvalidArgumentError(
        "an s3:// URL takes no keys. Put them into AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  if (!IsBucketName(url.host)) {
    return absl::InvalidArgumentError(
        "it names no bucket. Write s3://BUCKET/KEY, and give a server in AWS_ENDPOINT_URL");
  }
  // libcurl would resolve these as in a file system, and so ask for another key.
  if (absl::StrContains(url.path + "/", "/./") || absl::StrContains(url.path + "/", "/../")) {
    return absl::InvalidArgumentError("it has . or .. between its slashes. Write the key without");
  }
  // libcurl 7.88 signs the path as it is given, so it must be encoded exactly as S3 encodes it.
  const std::string path = absl::StrReplaceAll(PercentEncode(url.path), {{"%2F", "/"}});
  if (!endpoint.empty()) return absl::StrCat(absl::StripSuffix(endpoint, "/"), "/", url.host, path);

  const std::string host =
      absl::StrCat("s3.", region, ".amazonaws.com", region.starts_with("cn-") ? ".cn" : "");
  // Amazon's certificate covers only a bucket whose name is one label of a host's name.
  if (url.host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
    return absl::StrCat("https://", host, "/", url.host, path);
  }
  return absl::StrCat("https://", url.host, ".", host, path.empty() ? "/" : path);
}

}  // namespace convoy
