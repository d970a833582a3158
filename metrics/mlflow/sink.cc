#include <optional>
#include <utility>

#include "convoy/metrics/mlflow.h"
#include "core/internal/macros.h"
#include "metrics/mlflow/courier.h"
#include "metrics/mlflow/keys.h"
#include "metrics/scalars.h"

namespace convoy {
namespace mlflow {
namespace {

class SpoolingSink final : public Sink {
 public:
  SpoolingSink(Job& job, Settings settings) : job_(job), settings_(std::move(settings)) {}

  absl::Status Open(const RunRecord& run) override {
    if (run.id.empty()) {
      return absl::InvalidArgumentError(
          "The sink for MLflow needs a run directory with a convoy-run.json, to keep unsent "
          "metrics and to find its MLflow run again. Give the job one. A session that you assemble "
          "yourself also needs a RunRecordHook before its SummarySaverHook.");
    }
    courier_.reset();
    resumed_from_ = run.resumed_from;
    // A run that starts over in the same directory has another id, and so inherits no points.
    spool_.emplace(run.directory / "mlflow" / run.id);
    courier_.emplace(job_, settings_, run, *spool_);
    return absl::OkStatus();
  }

  // Only the server knows what it holds, but a point that it has already is never sent again. So a
  // resumed session is asked for all that it can give, such as a final evaluation.
  absl::StatusOr<Held> LastUpTo(int64_t step) const override {
    return step == resumed_from_ ? Held() : Sink::LastUpTo(step);
  }

  absl::Status Start(int64_t first_step) override {
    if (!courier_) return absl::FailedPreconditionError("Call the sink's Open first.");
    CONVOY_RETURN_IF_ERROR(spool_->DiscardFrom(first_step));
    courier_->Begin();
    return absl::OkStatus();
  }

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    if (!courier_) return absl::FailedPreconditionError("Call the sink's Open first.");
    const int64_t now = absl::ToUnixMillis(job_.clock().Now());
    std::vector<Point> points;
    for (const auto& [name, value] : ScalarsOf(summaries)) {
      points.push_back({.step = step, .milliseconds = now, .value = value, .key = KeyFor(name)});
    }
    return spool_->Append(points);
  }

  absl::Status Flush() override { return spool_ ? spool_->Sync() : absl::OkStatus(); }

  void Close(const Ending& ending) override {
    if (courier_) courier_->Finish(ending);
    courier_.reset();
  }

 private:
  Job& job_;
  const Settings settings_;
  std::optional<int64_t> resumed_from_;
  std::optional<Spool> spool_;
  std::optional<Courier> courier_;  // It must be the last member, since its thread uses others.
};

}  // namespace
}  // namespace mlflow

absl::StatusOr<std::shared_ptr<Sink>> MlflowSink(Job& job, const MlflowOptions& options) {
  mlflow::Settings settings;
  if (job.is_chief()) {
    CONVOY_ASSIGN_OR_RETURN(settings, mlflow::Settings::Read(options));
    CONVOY_RETURN_IF_ERROR(HttpClient::CheckIsAvailable());
  }
  return std::make_shared<mlflow::SpoolingSink>(job, std::move(settings));
}

}  // namespace convoy
