// Expands the brace patterns that name sets of shards, such as train-{000..146}.tar.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy {

// The most names that one pattern may stand for.
inline constexpr size_t kMostBraceNames = 1'000'000;

// Returns the names that `pattern` stands for, in the order in which Bash gives them. Braces hold a
// list, such as {a,b}, or a range of numbers or letters with an optional step, such as {08..12..2}.
// They may be nested. Braces that hold neither stay as they are. A backslash takes the special
// meaning from the brace or comma after it.
//
// The pattern may hold a credential, so an error does not quote it. Its message continues a
// sentence that the caller begins with the pattern.
absl::StatusOr<std::vector<std::string>> ExpandBraces(absl::string_view pattern);

}  // namespace convoy
