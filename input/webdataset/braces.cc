#include "input/webdataset/braces.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

using Names = std::vector<std::string>;

constexpr int kDeepestBraces = 32;

absl::Status TooManyNames() {
  return absl::InvalidArgumentError(
      absl::StrCat("stands for more than ", kMostBraceNames, " names. Check its ranges."));
}

absl::Status UnbalancedBraces() {
  return absl::InvalidArgumentError(
      "has a brace without its partner. Add the other one, or put a backslash before it.");
}

bool BeginsWithEscape(absl::string_view text) {
  return text.size() > 1 && text[0] == '\\' && (text[1] == '{' || text[1] == '}' || text[1] == ',');
}

// Returns the place of the first `wanted` that is outside all braces, or npos.
size_t FindOutsideBraces(absl::string_view text, char wanted) {
  int64_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (BeginsWithEscape(text.substr(i))) {
      ++i;
    } else if (depth == 0 && text[i] == wanted) {
      return i;
    } else if (text[i] == '{' || text[i] == '}') {
      depth += text[i] == '{' ? 1 : -1;
    }
  }
  return absl::string_view::npos;
}

// What stands between the braces of {first..last} or {first..last..step}.
struct BraceRange {
  static std::optional<BraceRange> Parse(absl::string_view text) {
    const std::vector<absl::string_view> parts = absl::StrSplit(text, "..");
    if (parts.size() != 2 && parts.size() != 3) return std::nullopt;
    BraceRange range;
    if (parts.size() == 3 && !ParseNumber(parts[2], range.step)) return std::nullopt;
    range.step = std::max<int64_t>(std::abs(range.step), 1);
    if (IsLetter(parts[0]) && IsLetter(parts[1])) {
      range.first = static_cast<unsigned char>(parts[0][0]);
      range.last = static_cast<unsigned char>(parts[1][0]);
      range.of_letters = true;
      return range;
    }
    if (!ParseNumber(parts[0], range.first) || !ParseNumber(parts[1], range.last)) {
      return std::nullopt;
    }
    if (IsPadded(parts[0]) || IsPadded(parts[1])) {
      range.width = static_cast<int>(std::max(parts[0].size(), parts[1].size()));
    }
    return range;
  }

  static bool ParseNumber(absl::string_view text, int64_t& number) {
    constexpr size_t kMostDigits = 18;  // The difference of two such numbers fits in 64 bits.
    return text.size() <= kMostDigits && absl::SimpleAtoi(text, &number);
  }
  static bool IsLetter(absl::string_view text) {
    return text.size() == 1 && absl::ascii_isalpha(text[0]);
  }
  static bool IsPadded(absl::string_view number) {
    number = absl::StripPrefix(number, "-");
    return number.size() > 1 && number[0] == '0';
  }

  absl::StatusOr<Names> Expand() const {
    const int64_t count = (std::abs(last - first) / step) + 1;
    if (std::cmp_greater(count, kMostBraceNames)) return TooManyNames();
    Names names;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t value = first + (i * (first < last ? step : -step));
      if (!of_letters) {
        names.push_back(absl::StrFormat("%0*d", width, value));
      } else if (absl::ascii_isalpha(static_cast<unsigned char>(value))) {
        names.emplace_back(1, static_cast<char>(value));
      }
    }
    return names;
  }

  int64_t first = 0;
  int64_t last = 0;
  int64_t step = 1;
  int width = 0;
  bool of_letters = false;
};

absl::StatusOr<Names> ExpandText(absl::string_view text, int depth);

// Expands what stands between a pair of braces.
absl::StatusOr<Names> ExpandGroup(absl::string_view text, int depth) {
  if (depth > kDeepestBraces) {
    return absl::InvalidArgumentError(
        absl::StrCat("nests braces more than ", kDeepestBraces, " deep. Write it with fewer."));
  }
  if (const std::optional<BraceRange> range = BraceRange::Parse(text)) return range->Expand();
  const bool is_list = FindOutsideBraces(text, ',') != absl::string_view::npos;
  Names names;
  while (true) {
    const size_t comma = FindOutsideBraces(text, ',');
    CONVOY_ASSIGN_OR_RETURN(const Names items, ExpandText(text.substr(0, comma), depth));
    if (names.size() + items.size() > kMostBraceNames) return TooManyNames();
    for (const std::string& item : items) names.push_back(is_list ? item : "{" + item + "}");
    if (comma == absl::string_view::npos) return names;
    text.remove_prefix(comma + 1);
  }
}

// Removes a group in braces, or else a stretch of plain text, from the start of `text`, and expands
// it.
absl::StatusOr<Names> ExpandFirstPart(absl::string_view& text, int depth) {
  if (absl::ConsumePrefix(&text, "{")) {
    const size_t close = FindOutsideBraces(text, '}');
    if (close == absl::string_view::npos) return UnbalancedBraces();
    return ExpandGroup(std::exchange(text, text.substr(close + 1)).substr(0, close), depth + 1);
  }
  std::string plain;
  for (; !text.empty() && text[0] != '{'; text.remove_prefix(1)) {
    if (text[0] == '}') return UnbalancedBraces();
    if (BeginsWithEscape(text)) text.remove_prefix(1);
    plain += text[0];
  }
  return Names{plain};
}

absl::StatusOr<Names> ExpandText(absl::string_view text, int depth) {
  Names names = {""};
  while (!text.empty()) {
    CONVOY_ASSIGN_OR_RETURN(const Names endings, ExpandFirstPart(text, depth));
    if (names.size() * endings.size() > kMostBraceNames) return TooManyNames();
    for (const std::string& name : std::exchange(names, {})) {
      for (const std::string& ending : endings) names.push_back(name + ending);
    }
  }
  return names;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ExpandBraces(absl::string_view pattern) {
  return ExpandText(pattern, 0);
}

}  // namespace convoy
