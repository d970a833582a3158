// Sets environment variables for the length of a test.
#pragma once

#include <cstdlib>
#include <map>
#include <optional>
#include <string>

namespace convoy::test {

// The destructor gives the variables their earlier values. No other thread may read the environment
// while it or the constructor runs.
class ScopedVariables {
 public:
  using Values = std::map<std::string, std::optional<std::string>>;  // nullopt unsets a variable.

  explicit ScopedVariables(const Values& values) {
    for (const auto& [name, value] : values) {
      const char* const earlier = std::getenv(name.c_str());
      earlier_[name] = earlier != nullptr ? std::optional<std::string>(earlier) : std::nullopt;
    }
    Set(values);
  }
  ScopedVariables(const ScopedVariables&) = delete;
  ScopedVariables& operator=(const ScopedVariables&) = delete;
  ~ScopedVariables() { Set(earlier_); }

 private:
  static void Set(const Values& values) {
    for (const auto& [name, value] : values) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  Values earlier_;
};

}  // namespace convoy::test
