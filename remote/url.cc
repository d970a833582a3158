#include "convoy/remote/url.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "remote/url_parts.h"

namespace convoy {
namespace {

constexpr size_t kNowhere = absl::string_view::npos;

// Returns the length of the user and password, with their '@', at the start of `rest`.
size_t UserInfoLength(absl::string_view rest) {
  const absl::string_view authority = rest.substr(0, rest.find_first_of("/?#"));
  if (const size_t at = authority.rfind('@'); at != kNowhere) return at + 1;
  // People paste passwords that hold a slash, as S3's secret keys do. Then what looks like a port
  // is no number.
  const size_t colon = authority.find(':');
  if (colon == kNowhere || absl::StartsWith(authority, "[")) return 0;
  const absl::string_view port = authority.substr(colon + 1);
  if (!port.empty() && std::ranges::all_of(port, absl::ascii_isdigit)) return 0;
  const size_t at = rest.find('@');
  return at == kNowhere ? 0 : at + 1;
}

}  // namespace

bool IsUrl(absl::string_view location) {
  const size_t end = location.find("://");
  return end != kNowhere && end > 0 && absl::ascii_isalpha(location.front()) &&
         std::ranges::all_of(location.substr(0, end), absl::ascii_isalnum);
}

bool UrlParts::IsLoopback() const {
  const std::string name = absl::AsciiStrToLower(host.substr(0, host.find(':')));
  return name == "localhost" || host.starts_with("[::1]") ||
         (name.starts_with("127.") && name.find_first_not_of("0123456789.") == kNowhere);
}

UrlParts SplitUrl(absl::string_view url) {
  if (!IsUrl(url)) return {};
  const auto take = [&](size_t count) {
    const std::string taken(url.substr(0, count));
    url.remove_prefix(taken.size());
    return taken;
  };
  UrlParts parts{.scheme = absl::AsciiStrToLower(take(url.find("://")))};
  take(3);
  const bool has_query = parts.scheme == "http" || parts.scheme == "https";
  parts.user_info = take(UserInfoLength(url));
  parts.host = take(url.find_first_of(has_query ? "/?#" : "/"));
  parts.path = take(has_query ? url.find_first_of("?#") : kNowhere);
  parts.query = take(kNowhere);
  return parts;
}

std::string WithoutSecrets(absl::string_view text) {
  std::string shown;
  for (size_t mark = text.find("://"); mark != kNowhere; mark = text.find("://")) {
    const bool has_query = absl::EndsWithIgnoreCase(text.substr(0, mark), "http") ||
                           absl::EndsWithIgnoreCase(text.substr(0, mark), "https");
    absl::StrAppend(&shown, text.substr(0, mark + 3));
    text.remove_prefix(mark + 3);
    text.remove_prefix(UserInfoLength(text));
    if (has_query) text = text.substr(0, text.find_first_of("?#"));
  }
  return absl::StrCat(shown, text);
}

void EraseSecrets(int argc, char** argv) {
  for (char* const argument : std::span(argv, argc)) {
    const std::span<char> room(argument, std::strlen(argument));
    const std::string shown = WithoutSecrets(argument);
    if (shown.size() == room.size()) continue;
    // Spaces keep the words of /proc/self/cmdline apart as they were, which NULs would not.
    std::ranges::fill(std::ranges::copy(shown, room.begin()).out, room.end(), ' ');
  }
}

}  // namespace convoy
