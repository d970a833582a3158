// The session, which runs a scaffold's ops, and the interface that it shares with its wrappers.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "convoy/session_manager/op.h"
#include "convoy/session_manager/scaffold.h"
#include "convoy/session_manager/step.h"

namespace convoy {

class Saver;
struct RunPlan;
struct SessionContents;

// The methods common to Session, MonitoredSession, CoordinatedSession and RecoverableSession. Do
// not derive from it.
class SessionInterface {
 public:
  virtual ~SessionInterface() = default;

  // Computes each op that the fetches need, once, and returns the fetched values. If one is a
  // training op, the run is a step, and every rank must run it. An op's error or exception is
  // returned with the rank, host, step and op added to its message.
  absl::StatusOr<Values> Run(const RunArgs& args) { return DoRun(detail::Request::Of(args)); }

  // Runs a single op, with `feeds`, and returns its value.
  template <typename T>
  absl::StatusOr<T> Run(const Op<T>& fetch, const Feeds& feeds = {}) {
    const AnyOp& only = fetch;
    absl::StatusOr<Values> values = DoRun({std::span(&only, 1), feeds, {}});
    if (!values.ok()) return values.status();
    return std::move(values->front()).template Take<T>();
  }

  // Whether the training loop should end and call Close.
  virtual bool ShouldStop() = 0;

  // Ends the session. A second call does nothing, and returns the same status.
  virtual absl::Status Close() = 0;

  // The Session inside the wrappers. Runs on it bypass the hooks.
  virtual Session& raw() const = 0;

  // The ops that this session can run.
  const Graph& graph() const;
  // A description of where the ops run, such as "rank 1 of 4 on host2".
  const std::string& target() const;
  // How many steps the training has completed, including those before a resume or a recovery.
  int64_t global_step() const;

 protected:
  static absl::StatusOr<Values> PassOn(SessionInterface& inner, const detail::Request& request) {
    return inner.DoRun(request);
  }

 private:
  virtual absl::StatusOr<Values> DoRun(const detail::Request& request) = 0;
};

// Runs a scaffold's ops, without hooks or background threads. Only one thread may run steps. Any
// thread may make a run that is not a step, but its ops cannot use collectives.
//
// A failed step fails the job on all ranks. If one rank reaches the end of its input before the
// step's last collective, the step ends with EndOfInput on all ranks.
class Session final : public SessionInterface, public std::enable_shared_from_this<Session> {
 public:
  // Creates a session, and freezes the scaffold until Close. It neither initializes nor restores
  // state: SessionManager does that.
  static std::shared_ptr<Session> Create(Scaffold& scaffold);

  // Whether the session has been closed.
  bool ShouldStop() override { return closed_; }
  // Makes later runs fail. Runs in progress on other threads still finish.
  absl::Status Close() override;
  Session& raw() const override { return const_cast<Session&>(*this); }

  Job& job() const { return job_; }
  // The step of the checkpoint, or the snapshot in memory, that this session has restored, if any.
  std::optional<int64_t> restored_step() const;
  // The Saver from SessionManagerOptions, or null if there was none or it has been destroyed.
  std::shared_ptr<Saver> saver() const;
  // The last step that this session completed, or null. Call it only on the thread that runs steps.
  const Step* last_step() const { return last_step_ ? &*last_step_ : nullptr; }

  // For the library.
  SessionContents& contents() const { return *contents_; }

 private:
  explicit Session(Scaffold& scaffold);

  absl::StatusOr<Values> DoRun(const detail::Request& request) override;
  absl::StatusOr<Values> RunStep(const RunPlan& plan, const detail::Request& request);
  absl::StatusOr<Values> Evaluate(const RunPlan& plan, const detail::Request& request,
                                  Step* step) const;

  Job& job_;
  // Shared, because another thread may still run ops after the Job is destroyed.
  const std::shared_ptr<JobServices> services_;
  const std::shared_ptr<SessionContents> contents_;
  std::shared_ptr<void> freeze_;
  std::optional<Step> last_step_;
  std::atomic<bool> in_step_ = false;
  std::atomic<bool> closed_ = false;
};

}  // namespace convoy
