// Records who logs each of a step's metrics, so that values from two sources with the same name are
// not averaged by accident.
#pragma once

#include <string_view>
#include <utility>

#include "convoy/session_manager/metrics.h"

namespace convoy {

// While this object lives, everything that is logged in `log` is attributed to the source `name`,
// which must outlive the log.
class MetricSource {
 public:
  // Names an op as the source. `log` may be null.
  MetricSource(MetricLog* log, std::string_view name) : log_(log) {
    if (log_ != nullptr) outer_ = std::exchange(log_->logged().source, {name, nullptr});
  }
  // Names a part of convoy as the source, such as "LearningRateHook". Users cannot rename the
  // metrics of such a part, so those of a second `instance` in one step become NAME_2, and so on.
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
