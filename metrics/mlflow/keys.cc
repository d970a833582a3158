#include "metrics/mlflow/keys.h"

#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/internal/crc32c.h"

namespace convoy::mlflow {
namespace {

// MLflow allows 250 characters. The rest is room for a prefix.
constexpr size_t kLongestKey = 230;
constexpr size_t kChecksumLength = 9;

// MLflow's file store makes a path of a key, so no part of it may be empty, "." or "..".
bool MayStay(const std::string& name, size_t at) {
  const bool begins_a_part = at == 0 || name[at - 1] == '/';
  if (name[at] == '/') return !begins_a_part && at + 1 < name.size();
  if (name[at] == '.') return !begins_a_part;
  return absl::ascii_isalnum(name[at]) || absl::StrContains("_- ", name[at]);
}

}  // namespace

std::string KeyFor(const std::string& name) {
  if (name.empty()) return "_";
  std::string key;
  for (size_t at = 0; at < name.size(); ++at) {
    if (MayStay(name, at)) {
      key += name[at];
    } else {
      absl::StrAppendFormat(&key, "_%02x", static_cast<unsigned char>(name[at]));
    }
  }
  if (key.size() <= kLongestKey) return key;
  return absl::StrFormat("%s_%08x", key.substr(0, kLongestKey - kChecksumLength),
                         Crc32c(std::as_bytes(std::span(name))));
}

std::string RedoneKey(const std::string& key, int times) {
  if (times == 0) return key;
  return times == 1 ? "redone/" + key : absl::StrCat("redone-", times, "/", key);
}

}  // namespace convoy::mlflow
