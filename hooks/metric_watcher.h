// The base class of the hooks for early stopping and for keeping the best checkpoints.
#pragma once

#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "convoy/monitored/trigger.h"
#include "hooks/internal/saved_numbers.h"

namespace convoy {

// A hook that makes a decision from a scalar metric, which another hook or an op logs. If it finds
// that the metric will never be logged, it stops the run, lets it be saved, and then fails it.
class MetricWatcher : public Hook, public std::enable_shared_from_this<MetricWatcher> {
 public:
  absl::Status AfterRun(AfterRunContext& run) final;
  absl::Status AfterLog(AfterLogContext& log) final;
  absl::Status SaveStep(HookContext& context) final;
  absl::Status End(HookContext& context) final;

 protected:
  // `every` says how often to read the metric if it is the loss or an op logs it.
  MetricWatcher(std::string metric, bool higher_is_better, Every every)
      : metric_(std::move(metric)), sign_(higher_is_better ? -1 : 1), trigger_(every) {}

  // Receives each value of the metric. It is called on all ranks with the same value, before the
  // step's checkpoint is taken.
  virtual void See(HookContext& context, double value) = 0;
  // Whether the hook has a use for a value that is logged as the session closes.
  virtual bool takes_closing_value() const { return false; }
  // Receives that value, on the chief alone and after the last checkpoint. It must not change the
  // saved state, or a run that is extended would differ from one that never ended.
  virtual absl::Status SeeAtClose(HookContext& /*context*/, double /*value*/) {
    return absl::OkStatus();
  }
  // Whether the saved state shows that See has been called, in this session or an earlier one.
  virtual bool has_seen() const = 0;

  // Adds the hook's state to the scaffold; call it from Begin. The state's name includes the metric
  // and its direction, so a run that changes either starts afresh.
  absl::Status AddState(Scaffold& scaffold, const std::string& prefix, SavedNumbers::Fields fields);

  double worst() const { return sign_ * std::numeric_limits<double>::infinity(); }
  // Whether `value` improves on `than` by more than `by`. A NaN is never better.
  bool IsBetter(double value, double than, double by = 0) const {
    return sign_ * value < (sign_ * than) - by;
  }

 private:
  absl::Status AfterClosingLog(AfterLogContext& log);
  bool AwaitsClosingValue(const HookContext& context) const;
  absl::Status Pass(HookContext& context, double value);
  void NoteLateValue(HookContext& context);
  bool has_value() const { return from_ops_ || from_hooks_ || has_seen(); }
  // Returns OK if this rank has seen the metric's name, and otherwise an error that lists the names
  // that it has seen.
  absl::Status CheckIsKnown(const HookContext& context) const;

  const std::string metric_;
  const double sign_;
  const Trigger trigger_;
  bool from_ops_ = false;
  bool from_hooks_ = false;
  bool came_too_late_ = false;
  // Whether an op on this rank has logged the metric, even in a step that was not read.
  bool an_op_logs_it_ = false;
  bool name_is_checked_ = false;
  // Whether that check has let the name pass only because the closing evaluation may log it.
  bool name_is_awaited_ = false;
  absl::Status refusal_;
};

}  // namespace convoy
