// The session wrapper that starts a session's background threads and stops them together.
#pragma once

#include <memory>
#include <vector>

#include "convoy/monitored/coordinator.h"
#include "convoy/monitored/monitored_session.h"
#include "convoy/monitored/queue_runner.h"
#include "convoy/session_manager/session_manager.h"

namespace convoy {

class CurrentFailure;

// Options of a CoordinatedSession or a RecoverableSession.
struct SessionOptions {
  // The session's hooks, in the order in which they are called.
  Hooks hooks;
  // The queue runners whose threads the session starts and stops.
  std::vector<std::shared_ptr<QueueRunner>> queue_runners;
  // Where the state is restored from, and how long ranks wait for each other at start-up.
  SessionManagerOptions manager;
  // How long threads get to end after a stop. A thread that takes longer is named in an error.
  absl::Duration grace_period = absl::Seconds(120);
};

// A MonitoredSession with a Coordinator for its threads. An error in a run, in a thread or on
// another rank stops all the threads. When a run fails, they have been joined, and the error that
// it returns is the job's first.
//
// Every rank creates it, runs the same steps, and closes it, all on one thread. Other threads run
// ops through raw().
class CoordinatedSession final : public SessionInterface {
 public:
  // Calls each hook's Begin, creates a session with a SessionManager, and wraps it. The result
  // never recovers from an error: RecoverableSession does that.
  static absl::StatusOr<std::unique_ptr<CoordinatedSession>> Create(
      Scaffold& scaffold, const SessionOptions& options = {});

  // Wraps a session that is already prepared: starts the queue runners, and calls each hook's
  // AfterCreateSession. After an error, no thread is left running and `session` is closed.
  static absl::StatusOr<std::unique_ptr<CoordinatedSession>> Wrap(
      std::shared_ptr<Session> session, const SessionOptions& options = {});

  CoordinatedSession(const CoordinatedSession&) = delete;
  CoordinatedSession& operator=(const CoordinatedSession&) = delete;
  // Calls Close if the session has stopped by itself and its last steps would otherwise be lost. If
  // the program leaves the session earlier, as when it returns an error, only the threads are
  // stopped. If that loses steps and the program then reports success, the job fails.
  ~CoordinatedSession() override;

  // True after an error, or once a hook or the coordinator has stopped the session. When several
  // ranks run steps, a coordinator's stop without an error is put to their vote first, like
  // HookContext::RequestStop.
  bool ShouldStop() override;

  // Calls each hook's End unless something has failed, stops and joins the threads, waits for any
  // background save, and closes the raw session. Returns the first error. If a signal or a time
  // limit stopped the session, it returns Preempted() on every rank.
  absl::Status Close() override;

  Session& raw() const override { return *session_; }
  // The coordinator of this session's threads.
  Coordinator& coordinator() { return coordinator_; }

 private:
  friend class RecoverableSession;

  CoordinatedSession(std::shared_ptr<Session> session, const SessionOptions& options);

  absl::Status Start(const SessionOptions& options);
  absl::StatusOr<Values> DoRun(const detail::Request& request) override;
  void PassOnSignals();
  absl::Status StopThreads(absl::Status status);
  absl::Status Release(absl::Status status);
  absl::Status Error() const;
  absl::Status Outcome() const;

  const std::shared_ptr<Session> session_;
  Hooks hooks_;
  std::shared_ptr<void> hooks_additions_;  // Keeps what the hooks' Begin added in the scaffold.
  std::shared_ptr<Saver> saver_;
  Coordinator coordinator_;
  const std::shared_ptr<CurrentFailure> job_failure_;
  std::shared_ptr<const void> subscription_;  // Passes the job's failure to the coordinator.
  std::unique_ptr<MonitoredSession> monitored_;
  enum class Ending : uint8_t { kStillOpen, kClean, kPreempted, kFailed };
  Ending ending_ = Ending::kStillOpen;
  bool preempting_ = false;
  bool stop_requested_ = false;  // Whether a stop had been requested when the session closed.
};

}  // namespace convoy
