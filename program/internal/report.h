// The result that a training program prints at the end of a run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace convoy::program {

struct Report {
  // Returns what --json prints: one object, on one line. Every number must be finite.
  std::string ToJsonLine() const;

  int64_t step = 0;
  int64_t resumed_from = 0;
  int ranks = 1;
  double loss = 0;
  std::optional<double> accuracy;
  double ms_per_step = 0;
  std::optional<int64_t> peak_bytes;
};

}  // namespace convoy::program
