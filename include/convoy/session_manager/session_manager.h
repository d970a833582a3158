// Prepares a session: the chief initializes or restores the state, while the other ranks wait.
#pragma once

#include <memory>
#include <string>

#include "absl/time/time.h"
#include "convoy/session_manager/saver.h"
#include "convoy/session_manager/session.h"

namespace convoy {

class InitialState;

// Where a session's state comes from, and how long ranks wait for it.
struct SessionManagerOptions {
  // The Saver to restore from, or null to restore nothing. Set it on all ranks or on none.
  std::shared_ptr<Saver> saver;
  // Whether the chief waits up to `max_wait` for a checkpoint to appear before it initializes.
  bool wait_for_checkpoint = false;
  // How long a rank waits for the other ranks, or for its ready checks to pass, before it fails.
  absl::Duration max_wait = absl::Hours(2);
  // How often a waiting rank retries, or logs what it is waiting for.
  absl::Duration poll_interval = absl::Seconds(30);
};

// Creates sessions whose state is restored or initialized, and the same on every rank. All ranks
// must call it at the same point. An error on one rank fails the job, so all ranks return that
// error at once, and no session is left open. Not thread-safe.
class SessionManager {
 public:
  // Creates a manager for sessions of `scaffold`, which must outlive it.
  explicit SessionManager(Scaffold& scaffold, SessionManagerOptions options = {});
  SessionManager(const SessionManager&) = delete;
  SessionManager& operator=(const SessionManager&) = delete;
  ~SessionManager();

  // Calls PrepareSession on the chief, and WaitForSession on every other rank.
  absl::StatusOr<std::shared_ptr<Session>> CreateSession();

  // The chief's side of creating a session. It restores the newest undamaged checkpoint, or else
  // runs the scaffold's init op and init function. It then sends the state to the other ranks, and
  // runs the local init op and the ready checks. If a later call finds no checkpoint, it returns to
  // the state with which the first session began.
  absl::StatusOr<std::shared_ptr<Session>> PrepareSession();

  // A worker's side of creating a session. It receives the chief's state, and then repeats the
  // local init op and the ready checks until they pass.
  absl::StatusOr<std::shared_ptr<Session>> WaitForSession();

  // The result of RecoverSession.
  struct Recovered {
    // The new session, which is open even if it is not ready.
    std::shared_ptr<Session> session;
    // Whether a checkpoint was restored and this rank's ready checks passed.
    bool ready = false;
  };
  // Creates a session that is restored from a checkpoint if there is one, and never runs the init
  // op or init function. Every rank calls it, in place of CreateSession.
  absl::StatusOr<Recovered> RecoverSession();

 private:
  template <typename Work>
  absl::StatusOr<std::shared_ptr<Session>> MakeSession(const Work& work);
  absl::Status RestoreOrInitialize(Session& session);
  absl::Status Restore(Session& session);
  absl::Status Initialize(Session& session);
  absl::StatusOr<std::string> InitializeLocally(Session& session, bool check_ready = true);

  Scaffold& scaffold_;
  const SessionManagerOptions options_;
  bool has_told_listeners_ = false;
  bool has_started_ = false;
  // The state at step 0. If there is a saver, it owns this and frees it before its first snapshot.
  std::weak_ptr<InitialState> initial_state_;
  std::shared_ptr<InitialState> initial_state_without_saver_;
};

}  // namespace convoy
