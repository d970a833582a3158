// Lets a hook that watches a metric learn that an evaluation may still log it when the run ends.
#pragma once

#include <algorithm>
#include <set>
#include <string>

#include "monitored/internal/hook_metrics.h"

namespace convoy {

// An evaluation does not know its metrics before it has run. So it claims the start of their names,
// such as "eval/". Call it in AfterCreateSession.
inline void AnnounceClosingMetrics(const HookContext& context, const std::string& evaluation) {
  // Two evaluations may have one name, and then the first claim serves both.
  HookMetrics::Of(context).Claim(evaluation + "/").IgnoreError();
}

// Whether `name`, which is one of HookMetrics::names, is such a claim and not a metric.
inline bool IsAnnouncement(const std::string& name) { return name.ends_with('/'); }

// Whether `metric` would belong to an announced evaluation that has not run in this session.
inline bool MayComeAtClose(const HookContext& context, const std::string& metric) {
  const std::set<std::string> names = HookMetrics::Of(context).names();
  return std::ranges::any_of(names, [&](const std::string& start) {
    if (!IsAnnouncement(start) || !metric.starts_with(start)) return false;
    const auto next = names.upper_bound(start);
    return next == names.end() || !next->starts_with(start);
  });
}

}  // namespace convoy
