// Named numbers that a step or an evaluation batch leaves for the hooks.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "convoy/session_manager/detail/value.h"

namespace convoy {

// Means over all ranks, by name.
using Metrics = std::map<std::string, double>;

namespace detail {

struct LoggedMetrics {
  struct Source {
    std::string_view name;           // Of an op or a part of convoy. It is empty for anything else.
    const void* instance = nullptr;  // It is set for a part of convoy.
  };

  struct Entry {
    std::string name;
    Value value;
    std::optional<double> weight;
    Source source;
  };

  absl::InlinedVector<Entry, 8> entries;
  Source source;  // Of what is logged next.
};

}  // namespace detail

// What one rank logs. Nothing is copied to the host, or sent, until a hook reads it.
class MetricLog {
 public:
  // `value` is a number, or an engine's tensor with one element that no longer changes. It counts
  // as the mean over this rank's samples, or over `weight` of them. One op may log a name several
  // times, and on only some of the ranks. A name that another op of the step logs too, or under
  // which convoy logs the training op's value or a metric of its own, is an error when it is read.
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
