#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace convoy {

// An indented line for each of the first few `items`, and a count of the rest.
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
