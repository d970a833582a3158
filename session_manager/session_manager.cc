#include "convoy/session_manager/session_manager.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/exceptions.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"
#include "session_manager/internal/scaffold_contents.h"
#include "session_manager/internal/session_contents.h"
#include "state/internal/checkpointer.h"
#include "state/internal/initial_state.h"
#include "state/internal/warm_start.h"

namespace convoy {
namespace {

// While this object lives, a long wait in a collective logs what it is waiting for, and fails after
// `max_wait`.
class StartupWatch {
 public:
  StartupWatch(Job& job, const SessionManagerOptions& options)
      : job_(job),
        options_(options),
        start_(job.clock().Now()),
        next_notice_(std::min(options.poll_interval, absl::Seconds(5))) {
    job_.communicator().services().SetWaitMonitor([this] { return Check(); });
    job_.services().vitals().set_starting_session(true);
  }
  StartupWatch(const StartupWatch&) = delete;
  StartupWatch& operator=(const StartupWatch&) = delete;
  ~StartupWatch() {
    job_.communicator().services().SetWaitMonitor(nullptr);
    job_.services().vitals().set_starting_session(false);
  }

 private:
  absl::Status Check() {
    const absl::Duration waited = job_.clock().Now() - start_;
    // The chief may itself spend `max_wait` waiting for a checkpoint.
    const absl::Duration limit = options_.max_wait * (options_.wait_for_checkpoint ? 3 : 1);
    const char* awaited = job_.is_chief() ? "the other ranks to join the session"
                                          : "the chief (rank 0) to prepare the session";
    if (waited >= limit) {
      return absl::DeadlineExceededError(absl::StrCat("Gave up after waiting ",
                                                      absl::FormatDuration(limit), " for ", awaited,
                                                      ". If it is just slow, raise max_wait."));
    }
    if (waited >= next_notice_) {
      next_notice_ = waited + options_.poll_interval;
      // Of the workers, only rank 1 logs this, so that the line is not repeated for each.
      if (job_.rank() <= 1) job_.log().Info(absl::StrCat("Waiting for ", awaited));
    }
    return absl::OkStatus();
  }

  Job& job_;
  const SessionManagerOptions& options_;
  const absl::Time start_;
  absl::Duration next_notice_;
};

// Sleeps in short intervals, so that an error on another rank ends the sleep early.
absl::Status Sleep(Job& job, absl::Duration duration) {
  const auto failure = job.services().failure();
  const absl::Time end = job.clock().Now() + duration;
  for (absl::Time now = job.clock().Now(); now < end && !failure->cancelled();
       now = job.clock().Now()) {
    job.Progress();  // This wait has its own time limit, so it must not count as a hang.
    job.clock().SleepFor(std::min(end - now, absl::Milliseconds(50)));
  }
  return failure->reason();
}

// Runs a ready check, and returns a description of what is not ready. Returns an empty string if
// the check passes or is null.
absl::StatusOr<std::string> RunCheck(Session& session, const Op<std::vector<std::string>>& check) {
  if (!check) return "";
  CONVOY_ASSIGN_OR_RETURN(const std::vector<std::string> names, session.Run(check));
  if (names.empty()) return "";
  return absl::StrCat("'", check.name(),
                      "' says that these are not ready: ", absl::StrJoin(names, ", "));
}

absl::Status MeetWhenReady(Job& job) { return job.communicator().Barrier("ready checks").Wait(); }

}  // namespace

SessionManager::SessionManager(Scaffold& scaffold, SessionManagerOptions options)
    : scaffold_(scaffold), options_(std::move(options)) {}

SessionManager::~SessionManager() = default;

// Creates a session, and calls `work` to make it ready.
template <typename Work>
absl::StatusOr<std::shared_ptr<Session>> SessionManager::MakeSession(const Work& work) {
  Job& job = scaffold_.job();
  std::shared_ptr<Session> session = Session::Create(scaffold_);
  const absl::Status status = CatchExceptions([&]() -> absl::Status {
    const StartupWatch watch(job, options_);
    CONVOY_RETURN_IF_ERROR(job.communicator().services().Regroup("a new session"));
    if (!std::exchange(has_told_listeners_, true)) {
      for (const auto& listener : session->contents().listeners) listener->TrainingBegins();
    }
    CONVOY_RETURN_IF_ERROR(work(*session));
    for (const auto& listener : session->contents().listeners)
      listener->SessionBegins(session->global_step());
    return absl::OkStatus();
  });
  if (status.ok()) return session;
  session->Close().IgnoreError();
  return job.services().AgreeOnFailure(job.services().Locate(status, "starting the session"));
}

absl::StatusOr<std::shared_ptr<Session>> SessionManager::CreateSession() {
  return scaffold_.job().is_chief() ? PrepareSession() : WaitForSession();
}

absl::StatusOr<std::shared_ptr<Session>> SessionManager::PrepareSession() {
  return MakeSession([this](Session& session) -> absl::Status {
    if (!session.job().is_chief()) {
      return absl::FailedPreconditionError("Only the chief prepares. Call WaitForSession here.");
    }
    CONVOY_RETURN_IF_ERROR(RestoreOrInitialize(session));
    CONVOY_ASSIGN_OR_RETURN(const std::string not_ready, InitializeLocally(session));
    if (not_ready.empty()) return MeetWhenReady(session.job());
    return absl::FailedPreconditionError(absl::StrCat(
        session.restored_step() ? "After the restore, " : "After initialization, ", not_ready,
        ". Set them in the scaffold's init op, init function or local init op."));
  });
}

absl::StatusOr<std::shared_ptr<Session>> SessionManager::WaitForSession() {
  return MakeSession([this](Session& session) -> absl::Status {
    Job& job = session.job();
    if (job.is_chief()) {
      return absl::FailedPreconditionError("The chief cannot wait. Call PrepareSession here.");
    }
    CONVOY_RETURN_IF_ERROR(RestoreOrInitialize(session));
    const absl::Time deadline = job.clock().Now() + options_.max_wait;
    while (true) {
      CONVOY_ASSIGN_OR_RETURN(const std::string not_ready, InitializeLocally(session));
      if (not_ready.empty()) return MeetWhenReady(job);
      if (job.clock().Now() + options_.poll_interval > deadline) {
        return absl::DeadlineExceededError(absl::StrCat(
            "Gave up within ", absl::FormatDuration(options_.max_wait), ": ", not_ready, "."));
      }
      job.log().Info(absl::StrCat("Waiting, since ", not_ready));
      CONVOY_RETURN_IF_ERROR(Sleep(job, options_.poll_interval));
    }
  });
}

absl::StatusOr<SessionManager::Recovered> SessionManager::RecoverSession() {
  Recovered recovered;
  const auto recover = [&](Session& session) -> absl::Status {
    CONVOY_RETURN_IF_ERROR(Restore(session));
    const bool restored = session.restored_step().has_value();
    CONVOY_ASSIGN_OR_RETURN(const std::string not_ready, InitializeLocally(session, restored));
    recovered.ready = restored && not_ready.empty();
    return absl::OkStatus();
  };
  CONVOY_ASSIGN_OR_RETURN(recovered.session, MakeSession(recover));
  return recovered;
}

absl::Status SessionManager::RestoreOrInitialize(Session& session) {
  CONVOY_RETURN_IF_ERROR(Restore(session));
  if (session.restored_step()) {
    has_started_ = true;
    return absl::OkStatus();
  }
  std::shared_ptr<InitialState> initial = initial_state_.lock();
  if (has_started_ && !initial) {
    return absl::InternalError(
        "There is no checkpoint to go back to: it was deleted, or the first save did not finish. "
        "Start the job again.");
  }
  session.contents().goes_back_to_initial_state = initial != nullptr;
  if (session.job().is_chief()) CONVOY_RETURN_IF_ERROR(Initialize(session));
  CONVOY_RETURN_IF_ERROR(FinishWarmStarts(scaffold_.job(), scaffold_.contents().saved));
  if (initial) return initial->Restore();

  CONVOY_ASSIGN_OR_RETURN(initial,
                          InitialState::Share(scaffold_.job(), scaffold_.contents().saved));
  has_started_ = true;
  initial_state_ = initial;
  if (options_.saver) {
    options_.saver->checkpointer().KeepUntilFirstSave(std::move(initial));
  } else {
    initial_state_without_saver_ = std::move(initial);
  }
  return absl::OkStatus();
}

absl::Status SessionManager::Restore(Session& session) {
  Job& job = session.job();
  job.services().training_times() = {};
  if (!options_.saver) {
    job.services().vitals().BeginSessionWithoutSaver();
    return absl::OkStatus();
  }
  SessionContents& contents = session.contents();
  contents.saver = options_.saver;
  if (options_.wait_for_checkpoint && job.is_chief()) {
    const absl::Time deadline = job.clock().Now() + options_.max_wait;
    while (!options_.saver->HasCheckpoint() && job.clock().Now() < deadline) {
      job.log().Info("Waiting for a checkpoint to appear");
      CONVOY_RETURN_IF_ERROR(Sleep(job, options_.poll_interval));
    }
  }
  CONVOY_ASSIGN_OR_RETURN(contents.restored_step, options_.saver->Restore());
  contents.global_step = contents.restored_step.value_or(0);
  job.services().set_step(contents.restored_step);
  return absl::OkStatus();
}

absl::Status SessionManager::Initialize(Session& session) {
  const Startup& startup = scaffold_.startup();
  scaffold_.contents().is_initializing = true;
  const absl::Cleanup done = [this] { scaffold_.contents().is_initializing = false; };
  if (startup.init_op) {
    CONVOY_RETURN_IF_ERROR(
        session.Run({.fetches = {startup.init_op}, .feeds = startup.init_feeds}).status());
  }
  if (!startup.init_fn) return absl::OkStatus();
  return session.job().services().Locate(
      CatchExceptions([&] { return startup.init_fn(scaffold_, session); }), "the init function");
}

// Runs the local init op and the ready checks around it. Returns a description of what is not
// ready, or an empty string if everything is.
absl::StatusOr<std::string> SessionManager::InitializeLocally(Session& session, bool check_ready) {
  const Startup& startup = scaffold_.startup();
  CONVOY_ASSIGN_OR_RETURN(std::string not_ready,
                          RunCheck(session, startup.ready_for_local_init_op));
  if (!not_ready.empty()) return not_ready;
  if (startup.local_init_op) {
    CONVOY_RETURN_IF_ERROR(session.Run({.fetches = {startup.local_init_op}}).status());
  }
  return check_ready ? RunCheck(session, startup.ready_op) : "";
}

}  // namespace convoy
