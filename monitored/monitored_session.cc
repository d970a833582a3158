#include "convoy/monitored/monitored_session.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "collectives/internal/no_collectives.h"
#include "core/internal/activity.h"
#include "core/internal/exceptions.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"
#include "monitored/hook_board.h"
#include "monitored/internal/hook_metrics.h"
#include "session_manager/internal/session_contents.h"

namespace convoy {
namespace {

template <typename Argument>
absl::Status CallHook(Hook& hook, const std::string& name, absl::Status (Hook::*method)(Argument&),
                      const char* method_name, Argument& argument, const Job& job) {
  const ActivityScope scope(job.services().activity(), Activity::kHook, name, method_name);
  const absl::Status status = CatchExceptions([&] { return (hook.*method)(argument); });
  if (status.ok()) return absl::OkStatus();
  return job.services().Locate(status, absl::StrCat("hook ", name, "::", method_name));
}

// Returns whether the ranks must vote on stopping and saving. Without a training op they make no
// steps, and so need not stop at the same one.
bool RanksMoveInStep(const Session& session) {
  return session.job().size() > 1 &&
         std::ranges::any_of(session.graph(), [](const AnyOp& op) { return op.node().trains; });
}

}  // namespace

absl::Status BeginHooks(const Hooks& hooks, Scaffold& scaffold) {
  absl::Status status;
  for (size_t i = 0; i < hooks.size() && status.ok(); ++i) {
    status = hooks[i] ? CallHook(*hooks[i], hooks[i]->name(), &Hook::Begin, "Begin", scaffold,
                                 scaffold.job())
                      : absl::InvalidArgumentError(absl::StrCat("Hook ", i, " is null."));
  }
  return status.ok() ? status : scaffold.job().services().AgreeOnFailure(status);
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
      board_(new HookBoard{
          .session = *session_,
          .coordinator = coordinator,
          .vote = Vote(RanksMoveInStep(*session_) ? &session_->job().communicator() : nullptr,
                       session_->job().clock(), session_->job().services().training_times()),
          .metrics = HookMetrics(names_)}),
      job_failure_(session_->job().services().failure()) {
  board_->fetched_by.resize(hooks_.size());
  for (const auto& hook : hooks_) {
    const std::string& name = names_.emplace_back(hook->name());
    unique_names_.push_back(absl::StrCat(name, "#", std::ranges::count(names_, name)));
  }
  session_->job().services().vitals().BeginMonitoredSession();
  board_->before_save = std::make_shared<BeforeSave::Check>([this] {
    // The program may ignore what its own Save returns, while the other ranks wait in theirs.
    absl::Status checked = FinishLateWork();
    if (!checked.ok() && !IsEndOfInput(checked)) session_->job().services().ReportFailure(checked);
    return checked;
  });
  session_->contents().before_save->check = board_->before_save;
}

MonitoredSession::~MonitoredSession() {
  const bool has_failed = failed_ || !board_->closing || job_failure_->cancelled();
  for (const auto& call : board_->notes.at_end) call(has_failed);
  session_->job().services().vitals().EndMonitoredSession();
}

template <typename Context>
absl::Status MonitoredSession::Call(size_t hook, absl::Status (Hook::*method)(Context&),
                                    const char* method_name, Context& context) {
  CONVOY_RETURN_IF_ERROR(CatchExceptions(
      [&] { session_->contents().BeginHook(unique_names_[hook], method_name, runs_since_step_); }));
  board_->metrics.set_caller(hook);
  return CallHook(*hooks_[hook], names_[hook], method, method_name, context, session_->job());
}

absl::Status MonitoredSession::CallAll(absl::Status (Hook::*method)(HookContext&),
                                       const char* method_name) {
  HookContext context(*board_);
  for (size_t i = 0; i < hooks_.size(); ++i) {
    CONVOY_RETURN_IF_ERROR(Call(i, method, method_name, context));
  }
  return DeliverLog();
}

absl::Status MonitoredSession::Start() {
  absl::Status status = CallAll(&Hook::AfterCreateSession, "AfterCreateSession");
  status.Update(session_->contents().EndHooks());
  CONVOY_RETURN_IF_ERROR(status);
  CONVOY_RETURN_IF_ERROR(board_->vote.Open());
  board_->stopped |= board_->stop_agreed();
  return absl::OkStatus();
}

bool MonitoredSession::ShouldStop() { return board_->stopped; }
void MonitoredSession::RequestStop() { board_->vote.Wish(Vote::kStop); }
void MonitoredSession::RequestSave() { board_->vote.Wish(Vote::kSave); }
bool MonitoredSession::stop_requested() const { return board_->vote.wished(Vote::kStop); }
bool MonitoredSession::votes() const { return !board_->vote.is_alone(); }

absl::StatusOr<Values> MonitoredSession::DoRun(const detail::Request& request) {
  CONVOY_RETURN_IF_ERROR(Outcome());
  if (board_->stopped) {
    return absl::FailedPreconditionError(absl::StrCat("The session has ",
                                                      board_->closing ? "been closed" : "stopped",
                                                      ". Check ShouldStop before Run."));
  }
  absl::StatusOr<Values> values = RunWithHooks(request);
  if (const absl::Status ended = session_->contents().EndHooks(); !ended.ok()) return Fail(ended);
  board_->caller_args.feeds.clear();  // Free the feeds now, since their values may be large.
  board_->all_args.feeds.clear();
  if (values.ok()) {
    board_->stopped |= board_->stop_agreed();
    // Check the last step here and not in Close, so that a rollback can still follow.
    const absl::Status checked = board_->stopped ? FinishLateWork() : absl::OkStatus();
    if (checked.ok()) return values;
    values = checked;
  }
  if (!IsEndOfInput(values.status())) return Fail(values.status());

  // The end of the input may have come from a hook, or from a run that only this rank made, so the
  // other ranks may not know of it yet.
  board_->stopped = true;
  board_->step_is_open = false;
  CollectiveServices& collectives = raw().job().communicator().services();
  if (votes()) {
    if (const absl::Status told = collectives.Withdraw(); !told.ok()) return Fail(told);
  }
  collectives.Resume();
  if (const absl::Status checked = FinishLateWorkForGood(); !checked.ok()) return Fail(checked);
  return values;
}

absl::StatusOr<Values> MonitoredSession::RunWithHooks(const detail::Request& request) {
  board_->caller_args.fetches.assign(request.fetches.begin(), request.fetches.end());
  board_->caller_args.feeds.assign(request.feeds.begin(), request.feeds.end());
  board_->all_args = board_->caller_args;
  board_->lone_fetches.clear();
  ++runs_since_step_;
  for (size_t i = 0; i < hooks_.size(); ++i) {
    board_->fetched_by[i].clear();
    BeforeRunContext context(*board_, i);
    CONVOY_RETURN_IF_ERROR(Call(i, &Hook::BeforeRun, "BeforeRun", context));
  }
  CONVOY_RETURN_IF_ERROR(session_->contents().EndHooks());

  const int64_t step_before = global_step();
  const detail::Request all{
      .fetches = board_->all_args.fetches,
      .feeds = board_->all_args.feeds,
      .lone_fetches = board_->lone_fetches,
      .hooks_fetches = board_->all_args.fetches.size() - request.fetches.size()};
  CONVOY_ASSIGN_OR_RETURN(const Values values, PassOn(*session_, all));
  const Step* step = global_step() != step_before ? session_->last_step() : nullptr;
  if (step != nullptr) {
    CONVOY_RETURN_IF_ERROR(FinishLateWork());
    CONVOY_RETURN_IF_ERROR(board_->vote.Collect());
  }
  board_->step_is_open = step != nullptr;
  if (step != nullptr) runs_since_step_ = 0;

  for (size_t i = 0; i < hooks_.size(); ++i) {
    AfterRunContext context(*board_, values.Subset(board_->fetched_by[i]), step);
    CONVOY_RETURN_IF_ERROR(Call(i, &Hook::AfterRun, "AfterRun", context));
  }
  CONVOY_RETURN_IF_ERROR(DeliverLog());
  if (step != nullptr) CONVOY_RETURN_IF_ERROR(FinishStep());
  return values.Subset(request.fetches);
}

absl::Status MonitoredSession::FinishStep() {
  board_->vote.Count();
  board_->saves_now |= std::exchange(board_->saves_next, false);
  CONVOY_RETURN_IF_ERROR(CallAll(&Hook::AfterStep, "AfterStep"));
  board_->step_is_open = false;
  HookContext context(*board_);
  for (const bool savers : {false, true}) {
    for (size_t i = 0; i < hooks_.size(); ++i) {
      if (hooks_[i]->takes_checkpoints() != savers) continue;
      CONVOY_RETURN_IF_ERROR(Call(i, &Hook::SaveStep, "SaveStep", context));
    }
    CONVOY_RETURN_IF_ERROR(DeliverLog());
  }
  board_->saves_now = false;
  board_->save_metric.reset();
  board_->vote.Cast();
  return absl::OkStatus();
}

absl::Status MonitoredSession::FinishLateWork() {
  HookContext context(*board_);
  return board_->late_work.Finish(context);
}

// Each rank gets here once, at the end of its input or else when it closes the session.
absl::Status MonitoredSession::FinishLateWorkForGood() {
  Job& job = raw().job();
  if (!job.gpu() || std::exchange(board_->has_finished_late_work_for_good, true)) {
    return absl::OkStatus();
  }
  if (votes()) {
    CONVOY_RETURN_IF_ERROR(job.communicator().services().Regroup("the last step's checks"));
    CONVOY_RETURN_IF_ERROR(board_->late_work.KeepOnlyWhatAllHave(job.communicator()));
  }
  return FinishLateWork();
}

// Passes the logged values to every hook's AfterLog. Values that a hook logs in AfterLog are
// delivered in a further pass.
absl::Status MonitoredSession::DeliverLog() {
  constexpr int kMostPasses = 10;
  for (int pass = 0; !board_->logged.empty() || !board_->logged_alone.empty(); ++pass) {
    if (pass == kMostPasses) {
      return absl::InvalidArgumentError(absl::StrCat(
          "A hook logs '",
          (board_->logged.empty() ? board_->logged_alone : board_->logged).front().name,
          "' in every AfterLog, which never ends. Log there only in answer to others."));
    }
    if (!board_->logged.empty()) CONVOY_RETURN_IF_ERROR(Deliver(board_->logged));
    if (board_->logged_alone.empty()) continue;
    const NoCollectives alone(raw().job().communicator(),
                              "this answers a value from a hook that runs on the chief alone, so "
                              "the other ranks would never join. Give that hook to every rank.");
    CONVOY_RETURN_IF_ERROR(Deliver(board_->logged_alone));
  }
  return absl::OkStatus();
}

absl::Status MonitoredSession::Deliver(Summaries& logged) {
  AfterLogContext context(*board_, AverageRepeats(std::exchange(logged, {})));
  for (size_t i = 0; i < hooks_.size(); ++i) {
    CONVOY_RETURN_IF_ERROR(Call(i, &Hook::AfterLog, "AfterLog", context));
  }
  return absl::OkStatus();
}

absl::Status MonitoredSession::Fail(const absl::Status& error) {
  board_->stopped = true;
  failed_ = true;
  return raw().job().services().AgreeOnFailure(error);
}

absl::Status MonitoredSession::Outcome() const {
  return failed_ ? job_failure_->verdict() : absl::OkStatus();
}

absl::Status MonitoredSession::End() {
  board_->stopped = true;
  board_->before_save.reset();
  if (std::exchange(board_->closing, true) || failed_) return Outcome();
  Job& job = raw().job();
  absl::Status status = FinishLateWorkForGood();
  if (status.ok()) status = job.communicator().services().Regroup("closing the session");
  if (status.ok()) {
    HookContext context(*board_);
    for (size_t i = 0; i < hooks_.size(); ++i) status.Update(Call(i, &Hook::End, "End", context));
    status.Update(DeliverLog());
    status.Update(session_->contents().EndHooks());
  }
  return status.ok() ? status : Fail(status);
}

absl::Status MonitoredSession::Close() {
  absl::Status status = End();
  status.Update(session_->Close());
  return status;
}

}  // namespace convoy
