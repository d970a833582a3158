// Makes a session ready: the chief initializes or restores, while the other ranks wait.
#pragma once

#include <memory>
#include <string>

#include "absl/time/time.h"
#include "convoy/session_manager/saver.h"
#include "convoy/session_manager/session.h"

namespace convoy {

class InitialState;

struct SessionManagerOptions {
  // Where to restore from. Null on all ranks or on none.
  std::shared_ptr<Saver> saver;
  // Whether the chief waits for a checkpoint to appear, for `max_wait`, before it initializes.
  bool wait_for_checkpoint = false;
  // How long a rank waits for the others, or for its ready checks to pass.
  absl::Duration max_wait = absl::Hours(2);
  // How often it tries again meanwhile, or says what it is waiting for.
  absl::Duration poll_interval = absl::Seconds(30);
};

// Each method is one side of an exchange in which every rank takes part. A rank's error fails the
// job, so that all ranks return the same one at once, and leaves no session open. Not thread-safe.
class SessionManager {
 public:
  // `scaffold` must outlive the manager.
  explicit SessionManager(Scaffold& scaffold, SessionManagerOptions options = {});
  SessionManager(const SessionManager&) = delete;
  SessionManager& operator=(const SessionManager&) = delete;
  ~SessionManager();

  // PrepareSession on the chief, WaitForSession elsewhere.
  absl::StatusOr<std::shared_ptr<Session>> CreateSession();

  // For the chief. Restores the newest good checkpoint, or else runs the scaffold's init op and
  // init function; gives the other ranks that state; then runs local init and the ready checks. A
  // later call that finds no checkpoint goes back to the state that the first call began with.
  absl::StatusOr<std::shared_ptr<Session>> PrepareSession();

  // For the other ranks. Takes the chief's state, and repeats local init until the checks pass.
  absl::StatusOr<std::shared_ptr<Session>> WaitForSession();

  struct Recovered {
    std::shared_ptr<Session> session;
    bool ready = false;  // A checkpoint was restored, and this rank's checks passed.
  };
  // For every rank, instead of the above. Restores if it can, and never initializes.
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
  // The saver owns it if there is one, and frees it to make room for its first copy.
  std::weak_ptr<InitialState> initial_state_;
  std::shared_ptr<InitialState> initial_state_without_saver_;
};

}  // namespace convoy
