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

// What one rank logs. Nothing is copied to the host, or sent, until a hook reads it.
class MetricLog {
 public:
  // `value` is a number, or an engine's tensor with one element that no longer changes. It counts
  // as the mean over this rank's samples, or over `weight` of them. One op may log a name several
  // times, and on only some of the ranks. A name that another op of the step logs too, or under
  // which convoy logs the training op's value or a metric of its own, is an error when it is read.
  template <typename T>  // NOLINTNEXTLINE(*-value-param): it is moved.
  void Log(std::string name, T value, std::optional<double> weight = std::nullopt) {
    entries_.push_back({std::move(name), detail::Value::Of(std::move(value)), weight, source_});
  }

 protected:
  // Gives `weight` to the values that have been logged without one.
  void WeighValuesSoFar(double weight) {
    for (Entry& entry : entries_) entry.weight = entry.weight.value_or(weight);
  }

 private:
  friend class MetricSource;
  friend class MetricSums;

  struct Source {
    std::string_view name;           // Of an op or a part of convoy; empty for anything else.
    const void* instance = nullptr;  // Set for a part of convoy.
  };

  struct Entry {
    std::string name;
    detail::Value value;
    std::optional<double> weight;
    Source source;
  };

  absl::InlinedVector<Entry, 8> entries_;
  Source source_;  // Of what is logged next.
};

}  // namespace convoy
