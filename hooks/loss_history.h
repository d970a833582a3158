// The statistics with which the NaN guard detects spikes in the loss.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace convoy {

// The moving mean and variance of the loss.
struct LossHistory {
  void Add(double loss, int64_t window) {
    const double weight = 1.0 / static_cast<double>(std::min(++steps, window));
    const double change = loss - mean;
    mean += weight * change;
    variance = (1 - weight) * (variance + (weight * change * change));
  }

  // The standard deviation, but at least 1% of the mean. Otherwise any rise in a flat loss would
  // count as a spike.
  double deviation() const { return std::max(std::sqrt(variance), std::abs(mean) / 100); }

  int64_t steps = 0;
  double mean = 0;
  double variance = 0;
};

}  // namespace convoy
