#pragma once

#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "convoy/monitored/trigger.h"
#include "hooks/internal/saved_numbers.h"

namespace convoy {

// A hook that bases a decision on a scalar, which another hook or an op logs. If it finds that
// the scalar will never come, it stops the run, which is saved, and fails it at the end.
class MetricWatcher : public Hook, public std::enable_shared_from_this<MetricWatcher> {
 public:
  absl::Status AfterRun(AfterRunContext& run) final;
  absl::Status AfterLog(AfterLogContext& log) final;
  absl::Status SaveStep(HookContext& context) final;
  absl::Status End(HookContext& context) final;

 protected:
  // `every` is when the step's own metrics are read.
  MetricWatcher(std::string metric, bool higher_is_better, Every every)
      : metric_(std::move(metric)), sign_(higher_is_better ? -1 : 1), trigger_(every) {}

  // On all ranks, with the same value, while the step is open.
  virtual void See(HookContext& context, double value) = 0;
  // Whether the saved state shows that See has been called, in this session or an earlier one.
  virtual bool has_seen() const = 0;

  // For Begin. The state's name has the metric and its direction, so that a run which changes
  // either begins afresh.
  absl::Status AddState(Scaffold& scaffold, const std::string& prefix, SavedNumbers::Fields fields);

  double worst() const { return sign_ * std::numeric_limits<double>::infinity(); }
  // Never true of a NaN.
  bool IsBetter(double value, double than, double by = 0) const {
    return sign_ * value < (sign_ * than) - by;
  }

 private:
  absl::Status Pass(HookContext& context, double value);
  void NoteLateValue(HookContext& context);
  bool has_value() const { return from_ops_ || from_hooks_ || has_seen(); }
  // OK if this rank knows of the metric, and else an error that lists those which it knows of.
  absl::Status CheckIsKnown(const HookContext& context) const;

  const std::string metric_;
  const double sign_;
  const Trigger trigger_;
  bool from_ops_ = false;
  bool from_hooks_ = false;
  bool came_too_late_ = false;
  bool an_op_logs_it_ = false;  // On this rank, perhaps in a step that was not read.
  bool name_is_checked_ = false;
  absl::Status refusal_;
};

}  // namespace convoy
