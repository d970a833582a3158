#include "convoy/monitored/coordinated_session.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/random_scope.h"
#include "job/internal/job_services.h"
#include "monitored/internal/scaffold_hook.h"

namespace convoy {

absl::StatusOr<std::unique_ptr<CoordinatedSession>> CoordinatedSession::Create(
    Scaffold& scaffold, const SessionOptions& options) {
  SessionOptions completed = options;
  CONVOY_ASSIGN_OR_RETURN(auto additions, PrepareHooks(scaffold, completed.hooks));
  CONVOY_ASSIGN_OR_RETURN(std::shared_ptr<Session> session,
                          SessionManager(scaffold, options.manager).CreateSession());
  CONVOY_ASSIGN_OR_RETURN(auto coordinated, Wrap(std::move(session), completed));
  coordinated->hooks_additions_ = std::move(additions);
  return coordinated;
}

absl::StatusOr<std::unique_ptr<CoordinatedSession>> CoordinatedSession::Wrap(
    std::shared_ptr<Session> session, const SessionOptions& options) {
  std::unique_ptr<CoordinatedSession> coordinated(
      new CoordinatedSession(std::move(session), options));
  const absl::Status status = CatchExceptions([&] { return coordinated->Start(options); });
  if (!status.ok()) return coordinated->Release(status);
  return coordinated;
}

CoordinatedSession::CoordinatedSession(std::shared_ptr<Session> session,
                                       const SessionOptions& options)
    : session_(std::move(session)),
      hooks_(options.hooks),
      saver_(options.manager.saver),
      coordinator_({.grace_period = options.grace_period,
                    .end_of_input_is_clean = false,
                    .seed = SeedFromText(
                        absl::StrCat(session_->job().rank(), " ", session_->global_step()))}),
      job_failure_(session_->job().services().failure()) {}

CoordinatedSession::~CoordinatedSession() {
  if (ending_ != Ending::kStillOpen) return;
  const bool has_unsaved_steps = saver_ && global_step() > saver_->latest_step().value_or(0);
  // Close runs collectives, which is safe only if the session has stopped: all ranks are then at
  // the same step.
  const bool has_stopped = CoordinatedSession::ShouldStop();
  if (has_unsaved_steps && has_stopped && Error().ok() && std::uncaught_exceptions() == 0) {
    // An error here has already failed the job, and so decides its exit code.
    Close().IgnoreError();
    return;
  }
  if (has_unsaved_steps) raw().job().services().abandoned_runs().insert(saver_->run_dir());
  Release(absl::OkStatus()).IgnoreError();
}

absl::Status CoordinatedSession::Start(const SessionOptions& options) {
  // This session makes the lost steps again.
  if (saver_) raw().job().services().abandoned_runs().erase(saver_->run_dir());
  raw().job().services().threads_stopped() = false;
  // This must be the first callback. When a later one cancels a queue, the queue's consumer must
  // find that the job has failed, or it would tell the other ranks that the input has ended.
  coordinator_.OnStop(
      [runtime = raw().job().services().shared_from_this()](const absl::Status& reason) {
        if (!reason.ok()) runtime->ReportFailure(reason);
        runtime->threads_stopped() = true;
      });
  subscription_ = job_failure_->OnCancel(
      [this](const absl::Status& reason) { coordinator_.RequestStop(reason).IgnoreError(); });

  if (std::ranges::count(options.queue_runners, nullptr) > 0) {
    return absl::InvalidArgumentError("One of the session's queue runners is null.");
  }
  // Reset all runners before starting any, since runners may share a queue.
  for (const auto& runner : options.queue_runners) runner->Reset();
  for (const auto& runner : options.queue_runners) {
    CONVOY_RETURN_IF_ERROR(runner->Start(session_, coordinator_));
  }
  CONVOY_ASSIGN_OR_RETURN(monitored_,
                          MonitoredSession::Create(session_, options.hooks, coordinator_));
  return absl::OkStatus();
}

bool CoordinatedSession::ShouldStop() {
  if (ending_ != Ending::kStillOpen || monitored_->ShouldStop() || !Error().ok()) return true;
  return coordinator_.ShouldStop() && !monitored_->votes();
}

absl::StatusOr<Values> CoordinatedSession::DoRun(const detail::Request& request) {
  if (ending_ != Ending::kStillOpen)
    return absl::FailedPreconditionError("The session is closed. Make a new one.");
  if (const absl::Status failure = Error(); !failure.ok()) return StopThreads(failure);
  if (coordinator_.ShouldStop() && monitored_->votes()) monitored_->RequestStop();
  PassOnSignals();

  absl::StatusOr<Values> values = PassOn(*monitored_, request);
  if (values.ok()) return values;
  // Neither the end of the input nor a run after a stop fails the job. But the input may have ended
  // because a thread failed, and then that error is returned instead.
  CONVOY_RETURN_IF_ERROR(StopThreads(Error()));
  return values;
}

absl::Status CoordinatedSession::Close() {
  if (ending_ != Ending::kStillOpen) return Outcome();
  const absl::Status failure = Error();
  absl::Status status = failure.ok() ? monitored_->End() : failure;
  // The preemption signal may have reached only one rank, so combine the ranks' flags.
  uint8_t preempted = preempting_ ? 1 : 0;
  Job& job = raw().job();
  if (status.ok()) {
    status = job.communicator()
                 .AllReduce(preempted, {.op = ReduceOp::kMax, .label = "preemption"})
                 .Wait();
  }
  CONVOY_RETURN_IF_ERROR(Release(status));
  if (preempted == 0) return absl::OkStatus();
  job.services().MarkPreempted();
  if (job.is_chief()) job.log().Info(job.services().vitals().DescribeStop(global_step()));
  ending_ = Ending::kPreempted;
  return Preempted();
}

absl::Status CoordinatedSession::Outcome() const {
  if (ending_ == Ending::kFailed) return job_failure_->verdict();
  return ending_ == Ending::kPreempted ? Preempted() : absl::OkStatus();
}

void CoordinatedSession::PassOnSignals() {
  Vitals& vitals = raw().job().services().vitals();
  if (vitals.TakeSaveRequest()) monitored_->RequestSave();
  if (!preempting_ && vitals.CheckPreemption() && !monitored_->ShouldStop()) {
    preempting_ = true;
    monitored_->RequestStop();
  }
}

// Checks the coordinator too, since a thread's error reaches it just before it reaches the job.
absl::Status CoordinatedSession::Error() const {
  if (job_failure_->cancelled()) return job_failure_->reason();
  return coordinator_.ShouldStop() ? coordinator_.status() : absl::OkStatus();
}

// Stops and joins the threads. Returns the job's verdict if `status` is an error or a thread
// failed.
absl::Status CoordinatedSession::StopThreads(absl::Status status) {
  JobServices& runtime = raw().job().services();
  // Report the error first, so that the other ranks need not wait until the threads are joined.
  if (!status.ok()) runtime.ReportFailure(status);
  coordinator_.RequestStop(status).IgnoreError();
  status.Update(coordinator_.Join());
  if (status.ok()) return status;
  return runtime.AgreeOnFailure(status);
}

absl::Status CoordinatedSession::Release(absl::Status status) {
  Job& job = raw().job();
  const bool had_failed = !status.ok();
  status = StopThreads(status);
  if (const std::string live = coordinator_.LiveThreads(); !live.empty()) {
    if (had_failed) job.log().Warning(absl::StrCat("Still running after the grace period: ", live));
    coordinator_.KeepAlive(session_);
    for (const auto& hook : hooks_) coordinator_.KeepAlive(hook);
  }
  subscription_.reset();
  job.services().threads_stopped() = false;

  if (const absl::Status saved = saver_ ? saver_->Wait() : absl::OkStatus(); !saved.ok()) {
    if (status.ok()) status = job.services().AgreeOnFailure(saved);
    if (Failure::From(status).cause != Failure::From(saved).cause)
      job.log().Warning(saved.message());
  }
  if (const absl::Status closed = session_->Close(); status.ok() && !closed.ok()) {
    status = job.services().AgreeOnFailure(closed);
  }

  // Release the hooks and the saver to unlock the run directory. A hook may hold the saver too.
  stop_requested_ = monitored_ && monitored_->stop_requested();
  monitored_.reset();
  hooks_additions_.reset();
  hooks_.clear();
  saver_.reset();
  ending_ = status.ok() ? Ending::kClean : Ending::kFailed;
  return status;
}

}  // namespace convoy
