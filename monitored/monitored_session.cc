#include "convoy/monitored/monitored_session.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/engine.h"
#include "core/errors.h"
#include "core/macros.h"
#include "monitored/vote.h"
#include "session_manager/job_runtime.h"

namespace convoy {
namespace {

template <typename Argument>
absl::Status Call(const Job& job, Hook& hook, absl::Status (Hook::*method)(Argument&),
                  const char* method_name, std::type_identity_t<Argument>& argument) {
  const absl::Status status = CatchExceptions([&] { return (hook.*method)(argument); });
  if (status.ok()) return absl::OkStatus();
  return job.runtime()->Locate(status, absl::StrCat("hook ", hook.name(), "::", method_name));
}

// Ranks that make no steps need not stop at the same one.
bool RanksMoveInStep(const Session& session) {
  return session.job().size() > 1 &&
         std::ranges::any_of(session.graph(), [](const AnyOp& op) { return op.node()->trains; });
}

}  // namespace

absl::Status BeginHooks(const Hooks& hooks, Scaffold& scaffold) {
  absl::Status status;
  for (size_t i = 0; i < hooks.size() && status.ok(); ++i) {
    status = hooks[i] ? Call(scaffold.job(), *hooks[i], &Hook::Begin, "Begin", scaffold)
                      : absl::InvalidArgumentError(absl::StrCat("Hook ", i, " is null."));
  }
  return status.ok() ? status : scaffold.job().runtime()->AgreeOnFailure(status);
}

absl::StatusOr<std::unique_ptr<MonitoredSession>> MonitoredSession::Create(
    std::shared_ptr<Session> session, Hooks hooks, Coordinator& coordinator) {
  std::unique_ptr<MonitoredSession> monitored(
      new MonitoredSession(std::move(session), std::move(hooks), coordinator));
  if (const absl::Status status = monitored->Start(); !status.ok()) return monitored->Fail(status);
  return monitored;
}

MonitoredSession::MonitoredSession(std::shared_ptr<Session> session, Hooks hooks,
                                   Coordinator& coordinator)
    : session_(std::move(session)),
      hooks_(std::move(hooks)),
      coordinator_(coordinator),
      vote_(std::make_unique<Vote>(RanksMoveInStep(*session_) ? &session_->job().communicator()
                                                              : nullptr)),
      additions_(hooks_.size()) {}

MonitoredSession::~MonitoredSession() = default;

absl::Status MonitoredSession::Start() {
  HookContext context(*this);
  for (const auto& hook : hooks_) {
    CONVOY_RETURN_IF_ERROR(
        Call(raw().job(), *hook, &Hook::AfterCreateSession, "AfterCreateSession", context));
  }
  // Counted at once, so that a stop costs no step. The first step counts the same ballots again.
  vote_->Cast();
  if (votes()) CONVOY_RETURN_IF_ERROR(vote_->Count());
  stopped_ |= votes() ? vote_->agreed(Vote::kStop) : stop_requested();
  return absl::OkStatus();
}

void MonitoredSession::RequestStop() { vote_->Wish(Vote::kStop); }
bool MonitoredSession::stop_requested() const { return vote_->wished(Vote::kStop); }
bool MonitoredSession::votes() const { return !vote_->is_alone(); }

absl::StatusOr<Values> MonitoredSession::DoRun(const RunArgs& args) {
  CONVOY_RETURN_IF_ERROR(error_);
  if (stopped_) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The session has ", ended_ ? "been closed" : "stopped", ". Check ShouldStop before Run."));
  }
  absl::StatusOr<Values> values = RunWithHooks(args);
  if (values.ok()) {
    stopped_ |= votes() ? vote_->agreed(Vote::kStop) : stop_requested();
    return values;
  }
  if (!IsEndOfInput(values.status())) return Fail(values.status());

  // It may have come from a hook, or from a run that only this rank made.
  stopped_ = true;
  CollectiveEngine& engine = raw().job().communicator().engine();
  if (votes()) {
    if (const absl::Status told = engine.Withdraw(); !told.ok()) return Fail(told);
  }
  engine.Resume();
  return values;
}

absl::StatusOr<Values> MonitoredSession::RunWithHooks(const RunArgs& args) {
  const Job& job = raw().job();
  RunArgs merged = args;
  for (size_t i = 0; i < hooks_.size(); ++i) {
    RunArgs& added = additions_[i] = {};
    BeforeRunContext context(*this, args, added);
    CONVOY_RETURN_IF_ERROR(Call(job, *hooks_[i], &Hook::BeforeRun, "BeforeRun", context));
    merged.fetches.insert(merged.fetches.end(), added.fetches.begin(), added.fetches.end());
    merged.feeds.insert(merged.feeds.end(), added.feeds.begin(), added.feeds.end());
  }

  const int64_t step_before = global_step();
  CONVOY_ASSIGN_OR_RETURN(const Values values, session_->Run(merged));
  const Step* step = global_step() != step_before ? session_->last_step() : nullptr;

  for (size_t i = 0; i < hooks_.size(); ++i) {
    AfterRunContext context(*this, values.Only(additions_[i].fetches), step);
    CONVOY_RETURN_IF_ERROR(Call(job, *hooks_[i], &Hook::AfterRun, "AfterRun", context));
  }
  if (step != nullptr) CONVOY_RETURN_IF_ERROR(FinishStep());
  return values.Only(args.fetches);
}

absl::Status MonitoredSession::FinishStep() {
  CONVOY_RETURN_IF_ERROR(vote_->Count());
  HookContext context(*this);
  for (const auto& hook : hooks_) {
    CONVOY_RETURN_IF_ERROR(Call(raw().job(), *hook, &Hook::AfterStep, "AfterStep", context));
  }
  vote_->Cast();
  return absl::OkStatus();
}

absl::Status MonitoredSession::Fail(const absl::Status& error) {
  stopped_ = true;
  error_ = raw().job().runtime()->AgreeOnFailure(error);
  return error_;
}

absl::Status MonitoredSession::End() {
  stopped_ = true;
  if (std::exchange(ended_, true) || !error_.ok()) return error_;
  Job& job = raw().job();
  absl::Status status = job.communicator().engine().Regroup("closing the session");
  if (status.ok()) {
    HookContext context(*this);
    for (const auto& hook : hooks_) status.Update(Call(job, *hook, &Hook::End, "End", context));
  }
  return status.ok() ? status : Fail(status);
}

absl::Status MonitoredSession::Close() {
  absl::Status status = End();
  status.Update(session_->Close());
  return status;
}

}  // namespace convoy
