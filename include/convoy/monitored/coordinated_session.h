// The wrapper that owns the threads.
#pragma once

#include <memory>
#include <vector>

#include "convoy/monitored/coordinator.h"
#include "convoy/monitored/monitored_session.h"
#include "convoy/monitored/queue_runner.h"
#include "convoy/session_manager/session_manager.h"

namespace convoy {

class CurrentFailure;

struct SessionOptions {
  Hooks hooks;
  std::vector<std::shared_ptr<QueueRunner>> queue_runners;
  SessionManagerOptions manager;
  // How long threads get to end. One that takes longer is named in an error.
  absl::Duration grace_period = absl::Seconds(120);
};

// A monitored session with a coordinator. An error in a run, in a thread or on another rank stops
// all of them: after any failed run the threads have been joined, and the error is the job's first.
//
// For one thread; every rank creates it, makes the same steps, and closes it. Other threads use
// raw().
class CoordinatedSession final : public SessionInterface {
 public:
  // Calls the hooks' Begin, has a SessionManager make a session, and wraps it. It never recovers.
  static absl::StatusOr<std::unique_ptr<CoordinatedSession>> Create(
      Scaffold& scaffold, const SessionOptions& options = {});

  // Starts the queue runners on a session that is ready, and calls the hooks' AfterCreateSession.
  // After an error, nothing runs and `session` is closed.
  static absl::StatusOr<std::unique_ptr<CoordinatedSession>> Wrap(
      std::shared_ptr<Session> session, const SessionOptions& options = {});

  CoordinatedSession(const CoordinatedSession&) = delete;
  CoordinatedSession& operator=(const CoordinatedSession&) = delete;
  // Calls Close if the session has stopped by itself and its last steps would otherwise be lost.
  // A session that the program leaves sooner, as when it returns an error, only stops its threads.
  // If that drops steps and the program then reports success, the job fails.
  ~CoordinatedSession() override;

  // True after an error, a hook's stop or the coordinator's. Among several ranks that make steps, a
  // coordinator's stop without an error is a wish, as HookContext::RequestStop is.
  bool ShouldStop() override;

  // Calls the hooks' End unless something has failed, stops and joins the threads, waits for a save
  // in the background, and closes the raw session. Returns the first error; or Preempted, on
  // every rank, if a signal or a time limit has stopped the session.
  absl::Status Close() override;

  Session& raw() const override { return *session_; }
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
  std::shared_ptr<void> hooks_additions_;  // Keeps them in the scaffold.
  std::shared_ptr<Saver> saver_;
  Coordinator coordinator_;
  const std::shared_ptr<CurrentFailure> job_failure_;
  std::shared_ptr<const void> subscription_;  // Passes the job's failure to the coordinator.
  std::unique_ptr<MonitoredSession> monitored_;
  enum class Ending : uint8_t { kStillOpen, kClean, kPreempted, kFailed };
  Ending ending_ = Ending::kStillOpen;
  bool preempting_ = false;
  bool stop_requested_ = false;  // By a hook, when the session was closed.
};

}  // namespace convoy
