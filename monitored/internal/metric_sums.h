#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "convoy/collectives/communicator.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// Adds up one rank's metrics, and then all ranks'.
class MetricSums {
 public:
  MetricSums() = default;
  // Reads no value of a log or a step but those with that name.
  explicit MetricSums(std::string only) : only_(std::move(only)) {}

  // A value of weight 0 is ignored: the mean over no samples is NaN.
  void Add(const std::string& name, double value, double weight);
  // `samples` is the weight of those that were logged without one. Two sources that log one name
  // are an error.
  absl::Status Add(const MetricLog& log, double samples);
  // Its loss, and what its ops logged.
  absl::Status Add(const Step& step);

  // These read no value, and the first allocates nothing.
  static bool HasLogged(const MetricLog& log, const std::string& name);
  static absl::StatusOr<std::set<std::string>> NamesIn(const Step& step);

  Metrics Means() const;  // Of this rank alone.
  // Every rank calls it, and gets the same bits.
  absl::StatusOr<Metrics> Reduce(Communicator& communicator) const;

 private:
  struct Sum {
    void Add(const Sum& other);

    double weight = 0;
    double weighted_values = 0;
    double constant = 0;  // NaN once two values differ. Keeps rounding out of a mean of equals.
  };

  // The name under which each of the log's entries counts.
  static absl::StatusOr<std::vector<std::string>> NameEntries(const MetricLog& log);
  static std::string Describe(const detail::LoggedMetrics::Source& source);

  bool Wants(const std::string& name) const { return !only_ || name == *only_; }

  std::optional<std::string> only_;
  std::map<std::string, Sum> sums_;
};

}  // namespace convoy
