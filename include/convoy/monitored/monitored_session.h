// The wrapper that calls the hooks.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "convoy/monitored/hook.h"
#include "convoy/session_manager/session.h"

namespace convoy {

class CurrentFailure;

// Calls each hook's Begin, for a MonitoredSession of your own: once, before its Session is made.
// What they add stays in the scaffold, so they must outlive all of its sessions.
absl::Status BeginHooks(const Hooks& hooks, Scaffold& scaffold);

// A run is every BeforeRun, one run of the raw session, every AfterRun, and after a step every
// AfterStep and SaveStep. For one thread; every rank creates it, makes the same steps, and closes
// it.
class MonitoredSession final : public SessionInterface {
 public:
  // Calls each hook's AfterCreateSession. `coordinator` must outlive the result.
  static absl::StatusOr<std::unique_ptr<MonitoredSession>> Create(std::shared_ptr<Session> session,
                                                                  Hooks hooks,
                                                                  Coordinator& coordinator);
  MonitoredSession(const MonitoredSession&) = delete;
  MonitoredSession& operator=(const MonitoredSession&) = delete;
  ~MonitoredSession() override;

  // True once a stop is agreed, the input has ended, or a run has failed. Runs are then refused.
  bool ShouldStop() override;

  // As HookContext::RequestStop, from between runs: it takes effect with the next.
  void RequestStop();
  void RequestSave();  // Likewise.
  // Whether a hook or a caller on this rank has asked for a stop.
  bool stop_requested() const;
  // Whether a stop has to be agreed with other ranks.
  bool votes() const;

  // Waits for the other ranks and calls each hook's End, once, unless a run has failed. Returns the
  // session's first error. The raw session stays open.
  absl::Status End();

  // End, and then closes the raw session.
  absl::Status Close() override;
  Session& raw() const override { return *session_; }

 private:
  MonitoredSession(std::shared_ptr<Session> session, Hooks hooks, Coordinator& coordinator);

  absl::Status Start();
  absl::StatusOr<Values> DoRun(const detail::Request& request) override;
  absl::StatusOr<Values> RunWithHooks(const detail::Request& request);
  absl::Status FinishStep();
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
  std::vector<std::string> names_;         // By hook.
  std::vector<std::string> unique_names_;  // Likewise, with a count among those of one name.
  const std::unique_ptr<HookBoard> board_;
  const std::shared_ptr<const CurrentFailure> job_failure_;
  int64_t runs_since_step_ = 0;
  bool failed_ = false;
};

}  // namespace convoy
