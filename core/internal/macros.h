// Macros that return early from a function when a Status or a StatusOr holds an error.

#pragma once

#include <utility>

#include "absl/status/status.h"

#define CONVOY_RETURN_IF_ERROR(expression)                                                    \
  do {                                                                                        \
    if (absl::Status convoy_status = (expression); !convoy_status.ok()) return convoy_status; \
  } while (false)

// Assigns the value of a StatusOr to `target`, or returns its error. For example:
//   CONVOY_ASSIGN_OR_RETURN(auto file, Open(path));
#define CONVOY_ASSIGN_OR_RETURN(target, expression) \
  CONVOY_ASSIGN_OR_RETURN_VIA(CONVOY_CONCAT(convoy_result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define CONVOY_ASSIGN_OR_RETURN_VIA(result, target, expression) \
  auto result = (expression);                                   \
  if (!result.ok()) return std::move(result).status();          \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define CONVOY_CONCAT(a, b) CONVOY_CONCAT_EXPANDED(a, b)
#define CONVOY_CONCAT_EXPANDED(a, b) a##b
