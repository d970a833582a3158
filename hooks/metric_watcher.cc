#include "hooks/metric_watcher.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "core/macros.h"
#include "monitored/metric_sums.h"

namespace convoy {

absl::Status MetricWatcher::AddState(Scaffold& scaffold, const std::string& prefix,
                                     SavedNumbers::Fields fields) {
  if (metric_.empty()) return absl::InvalidArgumentError("It needs the name of a metric.");
  scaffold.AddState(absl::StrCat(prefix, sign_ < 0 ? "highest/" : "lowest/", metric_),
                    std::make_shared<SavedNumbers>(shared_from_this(), std::move(fields)));
  return trigger_.Check();
}

absl::Status MetricWatcher::AfterRun(AfterRunContext& run) {
  if (!trigger_.Due(run)) return absl::OkStatus();
  MetricSums sums(metric_);
  CONVOY_RETURN_IF_ERROR(sums.Add(*run.step()));
  CONVOY_ASSIGN_OR_RETURN(const Metrics means, sums.Reduce(run.job().communicator()));
  if (means.empty()) return absl::OkStatus();
  from_ops_ = true;
  return Pass(run, means.begin()->second);
}

absl::Status MetricWatcher::AfterLog(AfterLogContext& log) {
  std::optional<double> value = log.Scalar(metric_);
  // One logged as a session begins or ends would make the decision depend on where the run was
  // interrupted.
  if (!value || log.closing() || log.session().last_step() == nullptr) return absl::OkStatus();
  if (!log.step_is_open()) {
    if (!std::exchange(came_too_late_, true) && log.job().is_chief()) {
      log.job().log().Warning(
          absl::StrCat("'", metric_, "' was logged when step ", log.global_step(),
                       " was over, too late for its checkpoint, so ", name(),
                       " ignores such values. Log it in a step's AfterRun or AfterStep."));
    }
    return absl::OkStatus();
  }
  // The chief's value counts.
  Communicator& ranks = log.job().communicator();
  if (ranks.rank() != 0) *value = 0;
  CONVOY_RETURN_IF_ERROR(ranks.AllReduce(*value, {.label = "a metric all must log"}).Wait());
  from_hooks_ = true;
  return Pass(log, *value);
}

absl::Status MetricWatcher::Pass(HookContext& context, double value) {
  if (from_ops_ && from_hooks_) {
    return absl::InvalidArgumentError(absl::StrCat("Both an op and a hook log '", metric_,
                                                   "'. Give the one to watch a name of its own."));
  }
  See(context, value);
  return absl::OkStatus();
}

absl::Status MetricWatcher::End(HookContext& context) {
  const bool was_seen = from_ops_ || from_hooks_ || came_too_late_;
  if (!was_seen && context.job().is_chief() && context.session().last_step() != nullptr) {
    context.job().log().Warning(absl::StrCat(name(), " has seen no value of '", metric_,
                                             "' in these steps, so it had no effect."));
  }
  return absl::OkStatus();
}

}  // namespace convoy
