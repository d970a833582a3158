// Formats a list of problems for an error message.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace convoy {

// Returns an indented line for each of the first 20 `items`, and one that counts the rest.
inline std::string ProblemList(absl::string_view label, const std::vector<std::string>& items) {
  const size_t shown = std::min<size_t>(items.size(), 20);
  std::string lines;
  for (size_t i = 0; i < shown; ++i) absl::StrAppend(&lines, "  ", label, ": ", items[i], "\n");
  if (shown < items.size()) {
    absl::StrAppend(&lines, "  ", label, ": ", items.size() - shown, " more\n");
  }
  return lines;
}

}  // namespace convoy
