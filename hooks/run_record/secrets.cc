#include "hooks/run_record/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "convoy/remote/url.h"

namespace convoy {
namespace {

constexpr const char* kHiddenValue = "(hidden)";
// A shorter value of a variable, such as "1", would match too much other text.
constexpr size_t kShortestSecret = 8;

// Only the end of a name counts, so that --token-file and --max-tokens stay visible.
bool NamesASecret(absl::string_view name) {
  constexpr auto kEndings = std::to_array<const char*>(
      {"password", "passwd", "passphrase", "secret", "token", "credentials", "authorization",
       "apikey", "accesskey", "accesskeyid", "secretkey", "privatekey", "authkey"});
  std::string letters = absl::AsciiStrToLower(name);
  std::erase_if(letters, [](char one) { return !absl::ascii_isalpha(one); });
  return std::ranges::any_of(kEndings, [&](const char* end) { return letters.ends_with(end); });
}

// In a language model, a token is more often a number in the vocabulary than a credential.
bool IsATokensNumber(const std::string& name, const std::string& value) {
  return absl::EndsWithIgnoreCase(name, "token") && value.size() < kShortestSecret &&
         std::ranges::all_of(value, absl::ascii_isdigit);
}

std::string WithoutSecretVariables(const std::string& text) {
  std::vector<std::pair<absl::string_view, absl::string_view>> replacements;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<absl::string_view, absl::string_view> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    const absl::string_view value = absl::StripAsciiWhitespace(variable.second);
    if (value.size() >= kShortestSecret && NamesASecret(variable.first)) {
      replacements.emplace_back(value, kHiddenValue);
    }
  }
  return absl::StrReplaceAll(text, replacements);
}

}  // namespace

std::string RecordableValue(const std::string& name, const std::string& value) {
  if (!value.empty() && NamesASecret(name) && !IsATokensNumber(name, value)) return kHiddenValue;
  return WithoutSecretVariables(WithoutSecrets(value));
}

std::vector<std::string> RecordableCommand(const std::vector<std::string>& words) {
  std::vector<std::string> shown;
  std::string flag;  // The word before, if this one may be its value.
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const bool is_flag = word.starts_with("--");
    if (!is_flag && NamesASecret(flag)) {
      shown.push_back(RecordableValue(flag, word));
    } else if (equals != std::string::npos && NamesASecret(name) &&
               !absl::StrContains(name, "://")) {
      shown.push_back(absl::StrCat(name, "=", RecordableValue(name, word.substr(equals + 1))));
    } else {
      shown.push_back(RecordableValue("", word));
    }
    flag = word.starts_with('-') && equals == std::string::npos ? word : "";
  }
  return shown;
}

}  // namespace convoy
