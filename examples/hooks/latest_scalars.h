// An example of a custom sink for metrics.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "convoy/hooks/sinks.h"

// Keeps the latest value of each scalar.
struct LatestScalars : convoy::Sink {
  absl::Status Write(int64_t /*step*/, const convoy::Summaries& summaries) override {
    for (const auto& [name, value] : summaries) {
      if (const double* scalar = std::get_if<double>(&value)) latest[name] = *scalar;
    }
    return absl::OkStatus();
  }
  std::map<std::string, double> latest;
};
