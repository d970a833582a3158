#include "hooks/metric_watcher.h"

#include <optional>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/internal/macros.h"
#include "hooks/closing_metrics.h"
#include "monitored/internal/hook_metrics.h"
#include "monitored/internal/metric_sums.h"

namespace convoy {

absl::Status MetricWatcher::AddState(Scaffold& scaffold, const std::string& prefix,
                                     SavedNumbers::Fields fields) {
  if (metric_.empty()) return absl::InvalidArgumentError("It needs the name of a metric.");
  name_is_checked_ = name_is_awaited_ = false;
  refusal_ = absl::OkStatus();
  scaffold.AddState(absl::StrCat(prefix, sign_ < 0 ? "highest/" : "lowest/", metric_),
                    std::make_shared<SavedNumbers>(shared_from_this(), std::move(fields)));
  return trigger_.Check();
}

absl::Status MetricWatcher::AfterRun(AfterRunContext& run) {
  if (run.step() != nullptr && MetricSums::HasLogged(*run.step(), metric_)) an_op_logs_it_ = true;
  if (!trigger_.Due(run)) return absl::OkStatus();
  MetricSums sums(metric_);
  CONVOY_RETURN_IF_ERROR(sums.Add(*run.step()));
  CONVOY_ASSIGN_OR_RETURN(const Metrics means, sums.Reduce(run.job().communicator()));
  if (means.empty()) return absl::OkStatus();
  from_ops_ = true;
  return Pass(run, means.begin()->second);
}

absl::Status MetricWatcher::AfterLog(AfterLogContext& log) {
  if (log.state().closing) return AfterClosingLog(log);
  // Ignore values logged at a session's beginning, which would make the decision depend on where
  // the run was interrupted.
  if (log.session().last_step() == nullptr) return absl::OkStatus();
  std::optional<double> value = log.Scalar(metric_);
  if (!value) return absl::OkStatus();
  if (!log.state().step_is_open) {
    NoteLateValue(log);
    return absl::OkStatus();
  }
  // All ranks use the chief's value.
  Communicator& ranks = log.job().communicator();
  if (ranks.rank() != 0) *value = 0;
  CONVOY_RETURN_IF_ERROR(ranks.AllReduce(*value, {.label = "a metric all must log"}).Wait());
  from_hooks_ = true;
  return Pass(log, *value);
}

absl::Status MetricWatcher::AfterClosingLog(AfterLogContext& log) {
  if (!log.job().is_chief()) return absl::OkStatus();
  if (const std::optional<double> value = log.Scalar(metric_)) {
    return from_ops_ ? absl::OkStatus() : SeeAtClose(log, *value);
  }
  // The evaluation at the end may be the first, and so the first chance to check the metric's name.
  const bool checks = (!name_is_checked_ || name_is_awaited_) && !has_value() &&
                      log.session().last_step() != nullptr &&
                      HookMetrics::Of(log).knows_all_names() && !AwaitsClosingValue(log);
  return checks ? CheckIsKnown(log) : absl::OkStatus();
}

bool MetricWatcher::AwaitsClosingValue(const HookContext& context) const {
  return takes_closing_value() && MayComeAtClose(context, metric_);
}

absl::Status MetricWatcher::Pass(HookContext& context, double value) {
  if (from_ops_ && from_hooks_) {
    return absl::InvalidArgumentError(absl::StrCat("Both an op and a hook log '", metric_,
                                                   "'. Give the one to watch a name of its own."));
  }
  See(context, value);
  return absl::OkStatus();
}

void MetricWatcher::NoteLateValue(HookContext& context) {
  if (std::exchange(came_too_late_, true)) return;
  const std::string problem =
      absl::StrCat("'", metric_, "' was logged when step ", context.global_step(),
                   " was over, too late for its checkpoint, so ", name(),
                   " cannot use it. Log it in a step's AfterRun or AfterStep.");
  if (!has_value()) {
    refusal_ = absl::InvalidArgumentError(problem);
    context.RequestStop();  // Not StopTogether, since perhaps only this rank has the value.
  } else if (context.job().is_chief()) {
    context.job().log().Warning(problem);
  }
}

absl::Status MetricWatcher::SaveStep(HookContext& context) {
  if (name_is_checked_ || !HookMetrics::Of(context).knows_all_names()) return absl::OkStatus();
  name_is_checked_ = true;
  if (has_value()) return absl::OkStatus();
  const absl::Status known = CheckIsKnown(context);
  name_is_awaited_ = !known.ok() && AwaitsClosingValue(context);
  uint8_t any_rank_knows = known.ok() || name_is_awaited_ ? 1 : 0;
  const ReduceOptions any{.op = ReduceOp::kMax, .label = "a watched metric"};
  CONVOY_RETURN_IF_ERROR(context.job().communicator().AllReduce(any_rank_knows, any).Wait());
  if (any_rank_knows != 0) return absl::OkStatus();
  refusal_ = known;
  context.StopTogether();
  return absl::OkStatus();
}

absl::Status MetricWatcher::CheckIsKnown(const HookContext& context) const {
  CONVOY_ASSIGN_OR_RETURN(std::set<std::string> names,
                          MetricSums::NamesIn(*context.session().last_step()));
  names.merge(HookMetrics::Of(context).names());
  if (an_op_logs_it_ || names.contains(metric_)) return absl::OkStatus();
  std::erase_if(names, IsAnnouncement);
  return absl::InvalidArgumentError(absl::StrCat(
      "It watches '", metric_, "', which no evaluation, hook or op has logged. There are '",
      absl::StrJoin(names, "', '"),
      "'. Name one of those. If yours only comes later, announce it: have its hook log any number "
      "under that name in AfterCreateSession."));
}

absl::Status MetricWatcher::End(HookContext& context) {
  CONVOY_RETURN_IF_ERROR(refusal_);
  const bool has_effect = from_ops_ || from_hooks_ || AwaitsClosingValue(context);
  if (!has_effect && context.job().is_chief() && context.session().last_step() != nullptr) {
    context.job().log().Warning(absl::StrCat(name(), " has seen no value of '", metric_,
                                             "' in these steps, so it had no effect."));
  }
  return absl::OkStatus();
}

}  // namespace convoy
