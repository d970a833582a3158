#include "metrics/mlflow/courier.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "convoy/remote/url.h"
#include "core/internal/exceptions.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"

namespace convoy::mlflow {
namespace {

using Outcome = Sink::Ending::Outcome;

constexpr absl::Duration kLongestPause = absl::Seconds(30);
constexpr int kTriesAtEnd = 3;
constexpr absl::Duration kPauseAtEnd = absl::Milliseconds(100);

const char* StatusFor(Outcome outcome) {
  if (outcome == Outcome::kFinished) return "FINISHED";
  return outcome == Outcome::kPreempted ? "KILLED" : "FAILED";
}

absl::Duration LongestWaitFor(Outcome outcome) {
  if (outcome == Outcome::kFinished) return absl::InfiniteDuration();
  return outcome == Outcome::kPreempted ? absl::Seconds(2) : absl::Seconds(1);
}

}  // namespace

Courier::Courier(Job& job, const Settings& settings, RunRecord record, Spool& spool)
    : job_(job),
      log_(job.log()),
      settings_(settings),
      server_(WithoutSecrets(settings.options.tracking_uri)),
      record_(std::move(record)),
      spool_(spool),
      thread_([this] { Run(); }) {}

Courier::~Courier() { Stop(); }

void Courier::Begin() {
  const MutexLock lock(mutex_);
  orders_.has_begun = true;
}

void Courier::Finish(const Sink::Ending& ending) {
  AwaitThread(ending);
  Stop();
  if (has_delivered_all_) return;
  const std::string cause = error_.ok() ? "It is too slow" : std::string(error_.message());
  log_.Warning(
      absl::StrCat("MLflow at ", server_, " lacks ",
                   spool_.has_points() ? "metrics that are kept in " + spool_.folder().string()
                                       : "the run's final status",
                   ". ", absl::StripSuffix(cause, "."),
                   ". The run's next start sends the rest, even if it has nothing left to train."));
}

void Courier::AwaitThread(const Sink::Ending& ending) {
  using Clock = std::chrono::steady_clock;
  const absl::Duration patience =
      std::min(settings_.options.wait_at_end, LongestWaitFor(ending.outcome));
  // Somebody who starts a finished run again does so to have its metrics sent.
  const bool is_only_here_to_send = ending.outcome == Outcome::kFinished && !ending.has_trained;
  int64_t successes = api_.successes();
  Clock::time_point since = Clock::now();

  MutexLock lock(mutex_);
  orders_.ending = ending;
  changed_.notify_all();
  while (!is_done_ && absl::FromChrono(Clock::now() - since) < patience) {
    changed_.wait_for(lock, std::chrono::milliseconds(50));
    job_.Progress();
    const int64_t before = std::exchange(successes, api_.successes());
    if (is_only_here_to_send && successes > before && !job_.services().vitals().preempting()) {
      since = Clock::now();
    }
  }
}

void Courier::Stop() {
  if (!thread_.joinable()) return;
  {
    const MutexLock lock(mutex_);
    must_stop_ = true;
  }
  changed_.notify_all();
  api_.Cancel();
  thread_.join();
}

void Courier::Run() {
  const absl::Duration period = settings_.options.send_every;
  absl::Duration pause = period;
  int tries_at_end = 0;
  MutexLock lock(mutex_);
  while (!must_stop_) {
    const Orders orders = orders_;
    lock.Unlock();
    const absl::Status outcome = CatchExceptions([&] { return Deliver(orders); });
    if (!outcome.ok()) ledger_.reset();
    lock.Lock();

    has_delivered_all_ = orders.ending && outcome.ok();
    if (must_stop_) break;  // An error is then only that of the cancelled request.
    Report(outcome, orders.ending.has_value());
    if (orders.ending && (outcome.ok() || ++tries_at_end == kTriesAtEnd)) break;
    pause = outcome.ok() ? period : std::max(period, std::min(2 * pause, kLongestPause));
    WaitFor(changed_, lock, orders.ending ? kPauseAtEnd : pause,
            [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
              return must_stop_ || (orders_.ending && !orders.ending);
            });
  }
  is_done_ = true;
  changed_.notify_all();
}

absl::Status Courier::Deliver(const Orders& orders) {
  if (!ledger_) CONVOY_RETURN_IF_ERROR(Join());
  if (!orders.ending) CONVOY_RETURN_IF_ERROR(SetStatus(orders));
  CONVOY_RETURN_IF_ERROR(SendSealed());  // An error or a kill may have left some.
  if (!orders.has_begun && !orders.ending) return absl::OkStatus();
  CONVOY_RETURN_IF_ERROR(spool_.Seal());
  CONVOY_RETURN_IF_ERROR(SendSealed());
  return orders.ending ? SetStatus(orders) : absl::OkStatus();
}

absl::Status Courier::Join() {
  const std::string before = run_.id;
  CONVOY_ASSIGN_OR_RETURN(run_,
                          JoinRun(api_, settings_, record_, spool_.folder() / "run_id", log_));
  ledger_.emplace(api_, run_.id, run_.latest_metrics);
  if (run_.id == before) return absl::OkStatus();
  log_.Info(absl::StrCat("MLflow shows this run at ", server_, "/#/experiments/",
                         run_.experiment_id, "/runs/", run_.id));
  return absl::OkStatus();
}

absl::Status Courier::SendSealed() {
  if (!spool_.has_sealed()) return absl::OkStatus();
  Batch batch(api_, run_.id, Batch::Kind::kMetrics);
  CONVOY_RETURN_IF_ERROR(spool_.ReadSealed([&](const Point& point) -> absl::Status {
    CONVOY_ASSIGN_OR_RETURN(const std::optional<std::string> key, ledger_->Place(point));
    if (!key) return absl::OkStatus();
    if (*key != point.key && !std::exchange(has_warned_of_redone_, true)) {
      log_.Warning(absl::StrCat("Step ", point.step, " was made again, and has another '",
                                point.key, "' than MLflow shows. MLflow cannot replace a point, ",
                                "so such values go to series of their own, such as '", *key, "'."));
    }
    return batch.Add(AsMetric(*key, point));
  }));
  CONVOY_RETURN_IF_ERROR(batch.Send());
  return spool_.RemoveSealed();
}

// A session that trains nothing leaves a status that is right as it is, and so its end time too.
absl::Status Courier::SetStatus(const Orders& orders) {
  if (!orders.has_begun && !orders.ending) return absl::OkStatus();
  const std::string status = orders.ending ? StatusFor(orders.ending->outcome) : "RUNNING";
  if (status == run_.status && !(orders.ending && orders.ending->has_trained)) {
    return absl::OkStatus();
  }
  Json update = {{"run_id", run_.id}, {"status", status}};
  if (orders.ending) update["end_time"] = absl::ToUnixMillis(absl::Now());
  CONVOY_RETURN_IF_ERROR(api_.Post("runs/update", update).status());
  run_.status = status;
  return absl::OkStatus();
}

void Courier::Report(const absl::Status& outcome, bool is_ending) {
  error_ = outcome;
  if (outcome.ok()) {
    if (std::exchange(has_warned_of_outage_, false)) log_.Info("MLflow has all metrics again.");
  } else if (!is_ending && !std::exchange(has_warned_of_outage_, true)) {
    log_.Warning(absl::StrCat(
        "Cannot send to MLflow at ", server_, ". ", absl::StripSuffix(outcome.message(), "."),
        ". Training goes on, and the metrics wait in ", spool_.folder().string(), "."));
  }
}

}  // namespace convoy::mlflow
