// Reads environment variables as text, integers or durations.

#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/time/time.h"

namespace convoy {

// Returns the value of the variable `name`, or nullopt if it is unset or empty.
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

// Reads the variable `name` as a number of seconds, which may have a fraction or be "inf". Returns
// nullopt unless it is a number above zero.
inline std::optional<absl::Duration> SecondsFromEnvironment(const char* name) {
  double seconds = 0;
  const bool is_number = absl::SimpleAtod(FromEnvironment(name).value_or(""), &seconds);
  return is_number && seconds > 0 ? std::optional(absl::Seconds(seconds)) : std::nullopt;
}

}  // namespace convoy
