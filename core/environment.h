#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"

namespace convoy {

// Nothing if the variable is unset or empty.
inline std::optional<std::string> FromEnvironment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): set only in Join.
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

inline std::optional<int> IntFromEnvironment(const char* name) {
  int number = 0;
  if (!absl::SimpleAtoi(FromEnvironment(name).value_or(""), &number)) return std::nullopt;
  return number;
}

}  // namespace convoy
