// The session wrapper that recovers from transient errors by going back to the last saved step.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "convoy/monitored/coordinated_session.h"

namespace convoy {

// How often and how soon a RecoverableSession recovers.
struct RecoveryOptions {
  // How many recoveries the session makes in its whole life before it gives up.
  int max_recoveries = 5;
  // The pause before the first recovery. It doubles with each further one, up to a minute.
  absl::Duration backoff = absl::Milliseconds(100);
};

// A CoordinatedSession that recovers from Aborted and Unavailable errors, whether they come from a
// run, a hook, a thread or another rank. All ranks close their session, agree to go on, and create
// a new one from the last saved step, or from the state of step 0. The failed run is then repeated.
// There is no recovery from other errors, from an error in Close, or while a thread of the old
// session still runs.
//
// Every rank creates it, runs the same steps, and closes it, all on one thread.
class RecoverableSession final : public SessionInterface {
 public:
  // Calls each hook's Begin, and creates the first session, retrying after a recoverable error.
  static absl::StatusOr<RecoverableSession> Create(Scaffold& scaffold, SessionOptions options = {},
                                                   RecoveryOptions recovery = {});

  // Whether the training loop should end. After a recoverable error it recovers first, so it may
  // take a while.
  bool ShouldStop() override;

  // Calls `function`, which may make several runs with or without hooks, and returns its status.
  // After a recovery the whole function is called again, with the new session. It can stop the
  // training by returning EndOfInput.
  absl::Status RunStepFunction(const std::function<absl::Status(CoordinatedSession&)>& function);

  // Asks the session to stop, and rules out further recoveries. Any thread may call it. The request
  // reaches the coordinator before the next run.
  void RequestStop() { *stop_requested_ = true; }

  // Closes the session as CoordinatedSession::Close does, and returns the error that ended the
  // training, if any.
  absl::Status Close() override;

  // The current raw session. Each recovery replaces it, so do not keep the reference.
  Session& raw() const override { return current_->raw(); }
  // The current coordinator. Each recovery replaces it, so do not keep the reference.
  Coordinator& coordinator() { return current_->coordinator(); }

 private:
  RecoverableSession(Scaffold& scaffold, SessionOptions options, RecoveryOptions recovery);

  absl::StatusOr<Values> DoRun(const detail::Request& request) override;
  absl::Status Open();
  absl::Status Recover(absl::Status error);
  bool MayRetry(const absl::Status& error) const;

  Job* job_;
  SessionOptions options_;
  RecoveryOptions recovery_;
  std::shared_ptr<void> hooks_additions_;    // Keeps what the hooks' Begin added in the scaffold.
  std::unique_ptr<SessionManager> manager_;  // Null once closed.
  std::unique_ptr<CoordinatedSession> current_;
  std::unique_ptr<std::atomic<bool>> stop_requested_ = std::make_unique<std::atomic<bool>>(false);
  int recoveries_ = 0;
  bool gave_up_ = false;  // Whether the job has failed, and no recovery follows.
};

}  // namespace convoy
