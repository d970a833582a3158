// Turns summaries into plain numbers, for the monitors that take nothing else.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "convoy/monitored/summary.h"

namespace convoy {

// Returns each number with its name. A histogram that is not empty becomes NAME.min, NAME.mean and
// NAME.max. Images and text are left out.
inline std::vector<std::pair<std::string, double>> ScalarsOf(const Summaries& summaries) {
  std::vector<std::pair<std::string, double>> scalars;
  for (const auto& [name, value] : summaries) {
    if (const double* scalar = std::get_if<double>(&value)) scalars.emplace_back(name, *scalar);
    const Histogram* histogram = std::get_if<Histogram>(&value);
    if (histogram == nullptr || histogram->count == 0) continue;
    scalars.emplace_back(name + ".min", histogram->min);
    scalars.emplace_back(name + ".mean", histogram->sum / histogram->count);
    scalars.emplace_back(name + ".max", histogram->max);
  }
  return scalars;
}

}  // namespace convoy
