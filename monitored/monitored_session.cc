#include "convoy/monitored/monitored_session.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/engine.h"
#include "core/activity.h"
#include "core/errors.h"
#include "core/macros.h"
#include "monitored/hook_metrics.h"
#include "monitored/vote.h"
#include "session_manager/internals.h"
#include "session_manager/job_runtime.h"
#include "session_manager/no_collectives.h"

namespace convoy {
namespace {

template <typename Argument>
absl::Status CallHook(Hook& hook, const std::string& name, absl::Status (Hook::*method)(Argument&),
                      const char* method_name, Argument& argument, const Job& job) {
  const ActivityScope scope(RuntimeOf(job).activity(), Activity::kHook, name, method_name);
  const absl::Status status = CatchExceptions([&] { return (hook.*method)(argument); });
  if (status.ok()) return absl::OkStatus();
  return RuntimeOf(job).Locate(status, absl::StrCat("hook ", name, "::", method_name));
}

// Ranks that make no steps need not stop at the same one.
bool RanksMoveInStep(const Session& session) {
  return session.job().size() > 1 &&
         std::ranges::any_of(session.graph(), [](const AnyOp& op) { return NodeOf(op).trains; });
}

}  // namespace

absl::Status BeginHooks(const Hooks& hooks, Scaffold& scaffold) {
  absl::Status status;
  for (size_t i = 0; i < hooks.size() && status.ok(); ++i) {
    status = hooks[i] ? CallHook(*hooks[i], hooks[i]->name(), &Hook::Begin, "Begin", scaffold,
                                 scaffold.job())
                      : absl::InvalidArgumentError(absl::StrCat("Hook ", i, " is null."));
  }
  return status.ok() ? status : RuntimeOf(scaffold.job()).AgreeOnFailure(status);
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
      vote_(std::make_unique<Vote>(
          RanksMoveInStep(*session_) ? &session_->job().communicator() : nullptr,
          session_->job().clock(), RuntimeOf(session_->job()).training_times())),
      hook_metrics_(std::make_unique<HookMetrics>(names_)),
      fetched_by_(hooks_.size()) {
  for (const auto& hook : hooks_) {
    const std::string& name = names_.emplace_back(hook->name());
    unique_names_.push_back(absl::StrCat(name, "#", std::ranges::count(names_, name)));
  }
  RuntimeOf(session_->job()).vitals().BeginMonitoredSession();
}

MonitoredSession::~MonitoredSession() { RuntimeOf(session_->job()).vitals().EndMonitoredSession(); }

template <typename Context>
absl::Status MonitoredSession::Call(size_t hook, absl::Status (Hook::*method)(Context&),
                                    const char* method_name, Context& context) {
  CONVOY_RETURN_IF_ERROR(CatchExceptions(
      [&] { session_->BeginHook(unique_names_[hook], method_name, runs_since_step_); }));
  hook_metrics_->set_caller(hook);
  return CallHook(*hooks_[hook], names_[hook], method, method_name, context, session_->job());
}

absl::Status MonitoredSession::CallAll(absl::Status (Hook::*method)(HookContext&),
                                       const char* method_name) {
  HookContext context(*this);
  for (size_t i = 0; i < hooks_.size(); ++i) {
    CONVOY_RETURN_IF_ERROR(Call(i, method, method_name, context));
  }
  return DeliverLog();
}

absl::Status MonitoredSession::Start() {
  absl::Status status = CallAll(&Hook::AfterCreateSession, "AfterCreateSession");
  status.Update(session_->EndHooks());
  CONVOY_RETURN_IF_ERROR(status);
  CONVOY_RETURN_IF_ERROR(vote_->Open());
  stopped_ |= stop_agreed();
  return absl::OkStatus();
}

bool MonitoredSession::stop_agreed() const {
  return votes() ? vote_->agreed(Vote::kStop) : stop_requested();
}

void MonitoredSession::RequestStop() { vote_->Wish(Vote::kStop); }
void MonitoredSession::RequestSave() { vote_->Wish(Vote::kSave); }
bool MonitoredSession::stop_requested() const { return vote_->wished(Vote::kStop); }
bool MonitoredSession::votes() const { return !vote_->is_alone(); }

absl::StatusOr<Values> MonitoredSession::DoRun(const detail::Request& request) {
  CONVOY_RETURN_IF_ERROR(error_);
  if (stopped_) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The session has ", ended_ ? "been closed" : "stopped", ". Check ShouldStop before Run."));
  }
  absl::StatusOr<Values> values = RunWithHooks(request);
  if (const absl::Status ended = session_->EndHooks(); !ended.ok()) return Fail(ended);
  caller_args_.feeds.clear();  // Their values may be large.
  all_args_.feeds.clear();
  if (values.ok()) {
    stopped_ |= stop_agreed();
    return values;
  }
  if (!IsEndOfInput(values.status())) return Fail(values.status());

  // It may have come from a hook, or from a run that only this rank made.
  stopped_ = true;
  step_is_open_ = false;
  CollectiveEngine& engine = EngineOf(raw().job().communicator());
  if (votes()) {
    if (const absl::Status told = engine.Withdraw(); !told.ok()) return Fail(told);
  }
  engine.Resume();
  return values;
}

absl::StatusOr<Values> MonitoredSession::RunWithHooks(const detail::Request& request) {
  caller_args_.fetches.assign(request.fetches.begin(), request.fetches.end());
  caller_args_.feeds.assign(request.feeds.begin(), request.feeds.end());
  all_args_ = caller_args_;
  lone_fetches_.clear();
  ++runs_since_step_;
  for (size_t i = 0; i < hooks_.size(); ++i) {
    fetched_by_[i].clear();
    BeforeRunContext context(*this, i);
    CONVOY_RETURN_IF_ERROR(Call(i, &Hook::BeforeRun, "BeforeRun", context));
  }
  CONVOY_RETURN_IF_ERROR(session_->EndHooks());

  const int64_t step_before = global_step();
  const detail::Request all{.fetches = all_args_.fetches,
                            .feeds = all_args_.feeds,
                            .lone_fetches = lone_fetches_,
                            .hooks_fetches = all_args_.fetches.size() - request.fetches.size()};
  CONVOY_ASSIGN_OR_RETURN(const Values values, PassOn(*session_, all));
  const Step* step = global_step() != step_before ? session_->last_step() : nullptr;
  if (step != nullptr) CONVOY_RETURN_IF_ERROR(vote_->Collect());
  step_is_open_ = step != nullptr;
  if (step != nullptr) runs_since_step_ = 0;

  for (size_t i = 0; i < hooks_.size(); ++i) {
    AfterRunContext context(*this, Subset(values, fetched_by_[i]), step);
    CONVOY_RETURN_IF_ERROR(Call(i, &Hook::AfterRun, "AfterRun", context));
  }
  CONVOY_RETURN_IF_ERROR(DeliverLog());
  if (step != nullptr) CONVOY_RETURN_IF_ERROR(FinishStep());
  return Subset(values, request.fetches);
}

absl::Status MonitoredSession::FinishStep() {
  vote_->Count();
  saves_now_ |= std::exchange(saves_next_, false);
  CONVOY_RETURN_IF_ERROR(CallAll(&Hook::AfterStep, "AfterStep"));
  step_is_open_ = false;
  HookContext context(*this);
  for (const bool savers : {false, true}) {
    for (size_t i = 0; i < hooks_.size(); ++i) {
      if (hooks_[i]->takes_checkpoints() != savers) continue;
      CONVOY_RETURN_IF_ERROR(Call(i, &Hook::SaveStep, "SaveStep", context));
    }
    CONVOY_RETURN_IF_ERROR(DeliverLog());
  }
  saves_now_ = false;
  save_metric_.reset();
  vote_->Cast();
  return absl::OkStatus();
}

// What a hook logs in AfterLog is delivered in a further round.
absl::Status MonitoredSession::DeliverLog() {
  constexpr int kMostRounds = 10;
  for (int round = 0; !logged_.empty() || !logged_alone_.empty(); ++round) {
    if (round == kMostRounds) {
      return absl::InvalidArgumentError(absl::StrCat(
          "A hook logs '", (logged_.empty() ? logged_alone_ : logged_).front().name,
          "' in every AfterLog, which never ends. Log there only in answer to others."));
    }
    if (!logged_.empty()) CONVOY_RETURN_IF_ERROR(Deliver(logged_));
    if (logged_alone_.empty()) continue;
    const NoCollectives alone(raw().job(),
                              "this answers a value from a hook that runs on the chief alone, so "
                              "the other ranks would never join. Give that hook to every rank.");
    CONVOY_RETURN_IF_ERROR(Deliver(logged_alone_));
  }
  return absl::OkStatus();
}

absl::Status MonitoredSession::Deliver(Summaries& logged) {
  AfterLogContext context(*this, AverageRepeats(std::exchange(logged, {})));
  for (size_t i = 0; i < hooks_.size(); ++i) {
    CONVOY_RETURN_IF_ERROR(Call(i, &Hook::AfterLog, "AfterLog", context));
  }
  return absl::OkStatus();
}

absl::Status MonitoredSession::Fail(const absl::Status& error) {
  stopped_ = true;
  error_ = RuntimeOf(raw().job()).AgreeOnFailure(error);
  return error_;
}

absl::Status MonitoredSession::End() {
  stopped_ = true;
  if (std::exchange(ended_, true) || !error_.ok()) return error_;
  Job& job = raw().job();
  absl::Status status = EngineOf(job.communicator()).Regroup("closing the session");
  if (status.ok()) {
    HookContext context(*this);
    for (size_t i = 0; i < hooks_.size(); ++i) status.Update(Call(i, &Hook::End, "End", context));
    status.Update(DeliverLog());
    status.Update(session_->EndHooks());
  }
  return status.ok() ? status : Fail(status);
}

absl::Status MonitoredSession::Close() {
  absl::Status status = End();
  status.Update(session_->Close());
  return status;
}

}  // namespace convoy
