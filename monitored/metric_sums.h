#pragma once

#include <map>
#include <string>

#include "convoy/collectives/communicator.h"
#include "convoy/session_manager/metrics.h"

namespace convoy {

// Adds up one rank's metrics, and then all ranks'.
class MetricSums {
 public:
  // A value of weight 0 is ignored: the mean over no samples is NaN.
  void Add(const std::string& name, double value, double weight);
  // `samples` is the weight of those that were logged without one.
  absl::Status Add(const MetricLog& log, double samples);

  // Every rank calls it, and gets the same bits.
  absl::StatusOr<Metrics> Reduce(Communicator& communicator) const;

 private:
  struct Sum {
    void Add(const Sum& other);

    double weight = 0;
    double weighted_values = 0;
    double constant = 0;  // NaN once two values differ. Keeps rounding out of a mean of equals.
  };

  std::map<std::string, Sum> sums_;
};

}  // namespace convoy
