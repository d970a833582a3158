#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"
#include "core/internal/macros.h"
#include "hooks/session_sinks.h"
#include "monitored/internal/hook_metrics.h"
#include "monitored/internal/late_work.h"
#include "monitored/internal/metric_sums.h"
#include "session_manager/internal/kept_values.h"

namespace convoy {
namespace {

// Adds the summaries' names to `own`. Fails if `others` has one of them.
absl::Status Claim(const HookContext& context, const Summaries& summaries,
                   std::set<std::string>& own, const std::set<std::string>& others) {
  for (const Summary& summary : summaries) {
    if (HookMetrics::Of(context).is_offered(summary.name)) continue;
    if (others.contains(summary.name)) {
      return absl::InvalidArgumentError(
          absl::StrCat("Both an op and a hook log '", summary.name,
                       "', and their values would be mixed. Give each a name of its own."));
    }
    own.insert(summary.name);
  }
  return absl::OkStatus();
}

class SummarySaver final : public Hook {
 public:
  SummarySaver(Sinks sinks, Every every, std::vector<AnyOp> ops)
      : sinks_(std::make_shared<SessionSinks>(std::move(sinks))),
        trigger_(every),
        ops_(std::move(ops)) {}

  absl::Status Begin(Scaffold& scaffold) override {
    sinks_->Begin(scaffold);
    return trigger_.Check();
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    return sinks_->OpenSession(context);
  }

  absl::Status BeforeRun(BeforeRunContext& run) override {
    due_ = trigger_.Due(run) || (run.global_step() == 0 && trigger_.is_periodic() && run.is_step());
    if (due_) {
      for (const AnyOp& op : ops_) run.Fetch(op);
    }
    return absl::OkStatus();
  }

  absl::Status AfterRun(AfterRunContext& run) override {
    if (run.step() == nullptr) return absl::OkStatus();
    sinks_->Start();
    if (!due_) return absl::OkStatus();
    CONVOY_ASSIGN_OR_RETURN(const Metrics fetched, ReduceOps(run));
    if (!LateWork::IsWanted(run)) return Write(run, *run.step(), fetched);
    LateWork::Of(run).Add(
        run, name(), [this, kept = KeepLossAndMetrics(*run.step()), fetched](HookContext& later) {
          return Write(later, kept, fetched);
        });
    return absl::OkStatus();
  }

  absl::Status AfterLog(AfterLogContext& log) override {
    CONVOY_RETURN_IF_ERROR(Claim(log, log.summaries(), names_of_hooks_, names_of_ops_));
    return sinks_->Write(log, log.summaries());
  }

  absl::Status End(HookContext& context) override { return sinks_->End(context); }

 private:
  absl::Status Write(HookContext& context, const Step& step, Metrics fetched) {
    MetricSums sums;
    CONVOY_RETURN_IF_ERROR(sums.Add(step));
    CONVOY_ASSIGN_OR_RETURN(Metrics metrics, sums.Reduce(context.job().communicator()));
    metrics.merge(fetched);
    Summaries summaries;
    for (const auto& [name, value] : metrics) summaries.push_back({name, value});
    CONVOY_RETURN_IF_ERROR(Claim(context, summaries, names_of_ops_, names_of_hooks_));
    return sinks_->WriteStep(context, step.number(), std::move(summaries));
  }

  absl::StatusOr<Metrics> ReduceOps(const AfterRunContext& run) const {
    if (ops_.empty()) return Metrics();
    MetricSums sums;
    for (const AnyOp& op : ops_) {
      const std::optional<double> value = run.values().Scalar(op);
      if (!value) {
        return absl::InvalidArgumentError(absl::StrCat(
            "Op '", op.name(), "' is no scalar. Have a hook fetch it and log a Histogram."));
      }
      if (MetricSums::HasLogged(*run.step(), op.name())) {
        return absl::InvalidArgumentError(
            absl::StrCat("The step logs '", op.name(),
                         "', which is also an op that this hook writes. Give each "
                         "a name of its own."));
      }
      sums.Add(op.name(), *value, run.step()->samples());
    }
    return sums.Reduce(run.job().communicator());
  }

  const std::shared_ptr<SessionSinks> sinks_;
  Trigger trigger_;
  const std::vector<AnyOp> ops_;
  std::set<std::string> names_of_ops_;
  std::set<std::string> names_of_hooks_;
  bool due_ = false;
};

}  // namespace

std::shared_ptr<Hook> SummarySaverHook(Sinks sinks, Every every, std::vector<AnyOp> ops) {
  return std::make_shared<SummarySaver>(std::move(sinks), every, std::move(ops));
}

}  // namespace convoy
