#pragma once

#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/monitored/hook.h"
#include "core/macros.h"

namespace convoy {

// A scalar that some hook logs, and that another bases a decision on.
class WatchedMetric {
 public:
  WatchedMetric(std::string name, bool higher_is_better)
      : name_(std::move(name)), sign_(higher_is_better ? -1 : 1) {}

  const std::string& name() const { return name_; }
  double worst() const { return sign_ * std::numeric_limits<double>::infinity(); }
  // Never true of a NaN.
  bool IsBetter(double value, double than, double by = 0) const {
    return sign_ * value < (sign_ * than) - by;
  }

  // The chief's value, if it was logged in a step. One logged as a session begins or ends would
  // make the decision depend on where the run was interrupted.
  absl::StatusOr<std::optional<double>> Read(const AfterLogContext& log) {
    std::optional<double> value = log.Scalar(name_);
    seen_ |= value.has_value();
    if (!value || log.closing() || log.session().last_step() == nullptr) return std::nullopt;
    Communicator& ranks = log.job().communicator();
    const ReduceOptions chiefs{.label = "a metric all must log"};
    if (ranks.rank() != 0) *value = 0;
    CONVOY_RETURN_IF_ERROR(ranks.AllReduce(*value, chiefs).Wait());
    return value;
  }

  void WarnIfNeverSeen(const HookContext& context) const {
    if (seen_ || !context.job().is_chief() || context.session().last_step() == nullptr) return;
    context.job().log().Warning(absl::StrCat("No hook logged '", name_,
                                             "' during the steps, so watching it had no effect."));
  }

 private:
  const std::string name_;
  const double sign_;
  bool seen_ = false;
};

}  // namespace convoy
