#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"
#include "core/macros.h"
#include "hooks/session_sinks.h"
#include "monitored/metric_sums.h"

namespace convoy {
namespace {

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
    sinks_->OpenSession(context);
    return absl::OkStatus();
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
    CONVOY_ASSIGN_OR_RETURN(Metrics metrics, run.ReadMetrics());
    CONVOY_ASSIGN_OR_RETURN(Metrics fetched, ReduceOps(run));
    metrics.merge(fetched);
    Summaries summaries;
    for (const auto& [name, value] : metrics) summaries.push_back({name, value});
    return sinks_->Write(run, std::move(summaries));
  }

  absl::Status AfterLog(AfterLogContext& log) override {
    return sinks_->Write(log, log.summaries());
  }

  absl::Status End(HookContext& context) override { return sinks_->End(context); }

 private:
  absl::StatusOr<Metrics> ReduceOps(const AfterRunContext& run) const {
    if (ops_.empty()) return Metrics();
    MetricSums sums;
    for (const AnyOp& op : ops_) {
      const std::optional<double> value = run.values().Scalar(op);
      if (!value) {
        return absl::InvalidArgumentError(absl::StrCat(
            "Op '", op.name(), "' is no scalar. Have a hook fetch it and log a Histogram."));
      }
      sums.Add(op.name(), *value, run.step()->samples());
    }
    return sums.Reduce(run.job().communicator());
  }

  const std::shared_ptr<SessionSinks> sinks_;
  Trigger trigger_;
  const std::vector<AnyOp> ops_;
  bool due_ = false;
};

}  // namespace

std::shared_ptr<Hook> SummarySaverHook(Sinks sinks, Every every, std::vector<AnyOp> ops) {
  return std::make_shared<SummarySaver>(std::move(sinks), every, std::move(ops));
}

}  // namespace convoy
