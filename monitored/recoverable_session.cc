#include "convoy/monitored/recoverable_session.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"
#include "monitored/internal/scaffold_hook.h"

namespace convoy {

absl::StatusOr<RecoverableSession> RecoverableSession::Create(Scaffold& scaffold,
                                                              SessionOptions options,
                                                              RecoveryOptions recovery) {
  CONVOY_ASSIGN_OR_RETURN(auto additions, PrepareHooks(scaffold, options.hooks));
  RecoverableSession session(scaffold, std::move(options), recovery);
  session.hooks_additions_ = std::move(additions);
  if (const absl::Status opened = session.Open(); !opened.ok()) {
    CONVOY_RETURN_IF_ERROR(session.Recover(opened));
  }
  return session;
}

RecoverableSession::RecoverableSession(Scaffold& scaffold, SessionOptions options,
                                       RecoveryOptions recovery)
    : job_(&scaffold.job()),
      options_(std::move(options)),
      recovery_(recovery),
      manager_(std::make_unique<SessionManager>(scaffold, options_.manager)) {}

absl::Status RecoverableSession::Open() {
  CONVOY_ASSIGN_OR_RETURN(std::shared_ptr<Session> session, manager_->CreateSession());
  const bool hook_wanted_stop = current_ && current_->stop_requested_;
  CONVOY_ASSIGN_OR_RETURN(current_, CoordinatedSession::Wrap(std::move(session), options_));
  if (hook_wanted_stop) current_->monitored_->RequestStop();
  return absl::OkStatus();
}

bool RecoverableSession::ShouldStop() {
  if (!manager_ || gave_up_) return true;
  if (*stop_requested_) coordinator().RequestStop();
  while (current_->ShouldStop()) {
    const absl::Status failure = current_->Error();
    if (failure.ok() || !Recover(current_->StopThreads(failure)).ok()) return true;
  }
  return false;
}

absl::StatusOr<Values> RecoverableSession::DoRun(const detail::Request& request) {
  Values values;
  CONVOY_RETURN_IF_ERROR(RunStepFunction([&](CoordinatedSession& session) -> absl::Status {
    CONVOY_ASSIGN_OR_RETURN(values, PassOn(session, request));
    return absl::OkStatus();
  }));
  return values;
}

absl::Status RecoverableSession::RunStepFunction(
    const std::function<absl::Status(CoordinatedSession&)>& function) {
  if (!manager_) return absl::FailedPreconditionError("The session is closed. Make a new one.");
  if (gave_up_) return job_->services().failure()->verdict();
  if (*stop_requested_) coordinator().RequestStop();
  while (true) {
    const bool had_stopped = current_->monitored_->ShouldStop();
    absl::Status status = CatchExceptions([&] { return function(*current_); });
    if (IsEndOfInput(status)) coordinator().RequestStop();
    if (status.ok() || (current_->Error().ok() && (had_stopped || IsEndOfInput(status)))) {
      return status;
    }
    CONVOY_RETURN_IF_ERROR(Recover(current_->StopThreads(status)));
    // The recovery may have restored the last step of training, which leaves nothing to run.
    if (current_->monitored_->ShouldStop()) return EndOfInput();
  }
}

bool RecoverableSession::MayRetry(const absl::Status& error) const {
  if (!IsRetryable(error) || *stop_requested_) return false;
  if (current_ && !current_->coordinator().LiveThreads().empty()) return false;
  if (recoveries_ < recovery_.max_recoveries) return true;
  if (job_->is_chief() && recoveries_ > 0) {
    job_->log().Warning(absl::StrCat("Giving up after ", recoveries_, " recoveries."));
  }
  return false;
}

// `error` is the job's verdict, so every rank makes the same decision about whether to recover.
absl::Status RecoverableSession::Recover(absl::Status error) {
  while (!error.ok() && MayRetry(error)) {
    if (current_) current_->Close().IgnoreError();
    if (!job_->services().Recover(options_.manager.max_wait)) break;
    ++recoveries_;
    if (job_->is_chief()) {
      job_->log().Warning(absl::StrCat("Recovering (", recoveries_, " of at most ",
                                       recovery_.max_recoveries, ") from: ", error.message()));
    }
    job_->clock().SleepFor(
        std::min(recovery_.backoff * std::exp2(recoveries_ - 1), absl::Minutes(1)));
    error = Open();
  }
  gave_up_ = !error.ok();
  return error;
}

absl::Status RecoverableSession::Close() {
  // If a recovery has failed, `current_` is still the session from before it.
  const absl::Status closed = current_->Close();
  manager_.reset();
  hooks_additions_.reset();
  options_ = {};
  return gave_up_ ? job_->services().failure()->verdict() : closed;
}

}  // namespace convoy
