// Says who logs a step's metrics, so that two sources of one name are not averaged by accident.
#pragma once

#include <string_view>
#include <utility>

#include "convoy/session_manager/metrics.h"

namespace convoy {

// While it lives, what is logged in `log` comes from this source. `name` must outlive the log.
class MetricSource {
 public:
  // For an op. `log` may be null.
  MetricSource(MetricLog* log, std::string_view name) : log_(log) {
    if (log_ != nullptr) outer_ = std::exchange(log_->logged().source, {name, nullptr});
  }
  // For a part of convoy, such as "LearningRateHook". Its user cannot choose the metric's name, so
  // a second `instance` in a step logs NAME_2, and so on.
  MetricSource(MetricLog& log, std::string_view name, const void* instance)
      : log_(&log), outer_(std::exchange(log.logged().source, {name, instance})) {}
  MetricSource(const MetricSource&) = delete;
  MetricSource& operator=(const MetricSource&) = delete;
  ~MetricSource() {
    if (log_ != nullptr) log_->logged().source = outer_;
  }

 private:
  MetricLog* const log_;
  detail::LoggedMetrics::Source outer_;
};

}  // namespace convoy
