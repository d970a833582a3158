// The session wrapper that calls hooks around each run.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "convoy/monitored/hook.h"
#include "convoy/session_manager/session.h"

namespace convoy {

class CurrentFailure;

// Calls each hook's Begin. If you create a MonitoredSession yourself, call it once before creating
// the Session. What the hooks add stays in the scaffold, so they must outlive all of its sessions.
absl::Status BeginHooks(const Hooks& hooks, Scaffold& scaffold);

// A session with hooks. Each run calls every hook's BeforeRun, runs the raw session once, and calls
// every hook's AfterRun. After a step it also calls every hook's AfterStep and SaveStep.
//
// Every rank creates it, runs the same steps, and closes it, all on one thread.
class MonitoredSession final : public SessionInterface {
 public:
  // Wraps `session`, and calls each hook's AfterCreateSession. `coordinator` must outlive the
  // result.
  static absl::StatusOr<std::unique_ptr<MonitoredSession>> Create(std::shared_ptr<Session> session,
                                                                  Hooks hooks,
                                                                  Coordinator& coordinator);
  MonitoredSession(const MonitoredSession&) = delete;
  MonitoredSession& operator=(const MonitoredSession&) = delete;
  ~MonitoredSession() override;

  // True once the ranks have agreed to stop, the input has ended, or a run has failed. Further runs
  // then fail.
  bool ShouldStop() override;

  // Does what HookContext::RequestStop does, from between runs. It takes effect with the next run.
  void RequestStop();
  // Does what HookContext::RequestSave does, from between runs. It takes effect with the next step.
  void RequestSave();
  // Whether a hook or a caller on this rank has asked for a stop.
  bool stop_requested() const;
  // Whether requests go to a vote, which is so if there are several ranks and a training op.
  bool votes() const;

  // Waits for the other ranks and calls each hook's End, once, unless a run has failed. Returns the
  // session's first error. The raw session stays open.
  absl::Status End();

  // Calls End, and then closes the raw session.
  absl::Status Close() override;
  Session& raw() const override { return *session_; }

 private:
  MonitoredSession(std::shared_ptr<Session> session, Hooks hooks, Coordinator& coordinator);

  absl::Status Start();
  absl::StatusOr<Values> DoRun(const detail::Request& request) override;
  absl::StatusOr<Values> RunWithHooks(const detail::Request& request);
  absl::Status FinishStep();
  absl::Status FinishLateWork();
  absl::Status FinishLateWorkForGood();
  absl::Status CallAll(absl::Status (Hook::*method)(HookContext&), const char* method_name);
  absl::Status DeliverLog();
  absl::Status Deliver(Summaries& logged);
  absl::Status Fail(const absl::Status& error);
  absl::Status Outcome() const;

  template <typename Context>
  absl::Status Call(size_t hook, absl::Status (Hook::*method)(Context&), const char* method_name,
                    Context& context);

  const std::shared_ptr<Session> session_;
  const Hooks hooks_;
  std::vector<std::string> names_;         // Each hook's name.
  std::vector<std::string> unique_names_;  // Each hook's name, numbered to tell equal ones apart.
  const std::unique_ptr<HookBoard> board_;
  const std::shared_ptr<const CurrentFailure> job_failure_;
  int64_t runs_since_step_ = 0;
  bool failed_ = false;
};

}  // namespace convoy
