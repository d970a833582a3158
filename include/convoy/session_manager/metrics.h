// Metrics: named numbers that a step or an evaluation batch logs for hooks to read.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "convoy/session_manager/detail/value.h"

namespace convoy {

// The mean of each metric over all ranks, by the metric's name.
using Metrics = std::map<std::string, double>;

namespace detail {

// The contents of a MetricLog.
struct LoggedMetrics {
  // Who logged a metric, so that two sources of one name can be detected.
  struct Source {
    std::string_view name;           // The op or part of convoy. Empty for any other source.
    const void* instance = nullptr;  // The object that logged, if it is a part of convoy.
  };

  struct Entry {
    std::string name;
    Value value;
    std::optional<double> weight;
    Source source;
    // Whether the entry counts as not logged if its value turns out not to be finite.
    bool needs_finite_value = false;
  };

  absl::InlinedVector<Entry, 8> entries;
  Source source;  // The source of the entries that are logged next.
};

}  // namespace detail

// Collects the metrics that one rank logs in a Step or an EvaluationBatch. No value is copied from
// the GPU or sent to another rank until a hook reads it.
class MetricLog {
 public:
  // Logs the metric `name`. `value` is a number, or a tensor with one element that will not change
  // afterwards. It is taken to be a mean over `weight` samples, by default all of this rank's.
  //
  // An op may log a name several times, and on only some of the ranks. Reading the metric fails if
  // another op of the step logs the same name, or if convoy uses that name for the training op's
  // value or for a metric of its own.
  template <typename T>  // NOLINTNEXTLINE(*-value-param): it is moved.
  void Log(std::string name, T value, std::optional<double> weight = std::nullopt) {
    logged_.entries.push_back(
        {std::move(name), detail::Value::Of(std::move(value)), weight, logged_.source});
  }

  // For the library.
  detail::LoggedMetrics& logged() { return logged_; }
  const detail::LoggedMetrics& logged() const { return logged_; }

 protected:
  // Gives `weight` to the values that have been logged without one.
  void WeighValuesSoFar(double weight) {
    for (auto& entry : logged_.entries) entry.weight = entry.weight.value_or(weight);
  }

 private:
  detail::LoggedMetrics logged_;
};

}  // namespace convoy
