// The wrapper that starts over from the last checkpoint.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "convoy/monitored/coordinated_session.h"

namespace convoy {

struct RecoveryOptions {
  int max_recoveries = 5;  // Over the session's life.
  // Before the first recovery. It doubles with each further one, up to a minute.
  absl::Duration backoff = absl::Milliseconds(100);
};

// A coordinated session that survives Aborted and Unavailable, from a run, a hook, a thread or any
// other rank. All ranks close their session, agree to go on, and make a new one from the last
// checkpoint, or from the state of step 0; then the run is repeated. No other error is retried, nor
// one in Close, nor any while a thread of the old session still runs.
//
// For one thread; every rank creates it, makes the same steps, and closes it.
class RecoverableSession final : public SessionInterface {
 public:
  // Calls the hooks' Begin, and makes the first session, with retries.
  static absl::StatusOr<RecoverableSession> Create(Scaffold& scaffold, SessionOptions options = {},
                                                   RecoveryOptions recovery = {});

  // Recovers first if that is needed, so it may take a while.
  bool ShouldStop() override;

  // Runs `function`, which may make several runs, raw or with hooks, and returns what it returns.
  // After a retryable error the whole function is repeated, with the new session. To stop the
  // training, it returns EndOfInput.
  absl::Status RunStepFunction(const std::function<absl::Status(CoordinatedSession&)>& function);

  // Thread-safe. Passed to the coordinator before the next run. From then on nothing is retried.
  void RequestStop() { *stop_requested_ = true; }

  absl::Status Close() override;

  // These change with each recovery.
  Session& raw() const override { return current_->raw(); }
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
  std::shared_ptr<void> hooks_additions_;    // Keeps them in the scaffold.
  std::unique_ptr<SessionManager> manager_;  // Null once closed.
  std::unique_ptr<CoordinatedSession> current_;
  std::unique_ptr<std::atomic<bool>> stop_requested_ = std::make_unique<std::atomic<bool>>(false);
  int recoveries_ = 0;
  bool gave_up_ = false;  // Whether the job has failed, and no recovery follows.
};

}  // namespace convoy
