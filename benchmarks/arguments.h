// The command line of a benchmark's program.
#pragma once

#include <cstdint>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "convoy/core/version.h"

namespace bench {

// Prints the answer to --version or --help, or else the usage as an error. Returns the exit code.
inline int Answer(int argc, char** argv, const char* program, const char* usage) {
  const std::string flag = argc > 1 ? argv[1] : "";
  if (flag == "--version") {
    std::cout << program << ' ' << convoy::Version() << '\n';
    return 0;
  }
  (flag == "--help" ? std::cout : std::cerr) << "Usage: " << usage << '\n';
  return flag == "--help" ? 0 : 2;
}

// The arguments from `first` on, if all are whole numbers above 0.
inline std::optional<std::vector<int64_t>> Counts(int argc, char** argv, int first = 1) {
  std::vector<int64_t> counts;
  for (int i = first; i < argc; ++i) {
    int64_t count = 0;
    if (!absl::SimpleAtoi(argv[i], &count) || count < 1) return std::nullopt;
    counts.push_back(count);
  }
  return counts;
}

}  // namespace bench
