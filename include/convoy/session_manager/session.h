// Running ops.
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

// What a Session and each of its wrappers offer. No other class derives from it.
class SessionInterface {
 public:
  virtual ~SessionInterface() = default;

  // Computes each op that the fetches need, once. If one is a training op the run is a step, and
  // every rank must make it. An op's error or exception comes back with rank, host, step and op.
  absl::StatusOr<Values> Run(const RunArgs& args) { return DoRun(detail::Request::Of(args)); }

  template <typename T>
  absl::StatusOr<T> Run(const Op<T>& fetch, const Feeds& feeds = {}) {
    const AnyOp& only = fetch;
    absl::StatusOr<Values> values = DoRun({std::span(&only, 1), feeds, {}});
    if (!values.ok()) return values.status();
    return std::move(values->front()).template Take<T>();
  }

  virtual bool ShouldStop() = 0;

  // Closing again does nothing, and returns the same.
  virtual absl::Status Close() = 0;

  // The Session inside the wrappers. Its runs bypass the hooks.
  virtual Session& raw() const = 0;

  const Graph& graph() const;
  // Where the ops run, such as "rank 1 of 4 on host2".
  const std::string& target() const;
  // How many steps the training has made, over all its sessions.
  int64_t global_step() const;

 protected:
  static absl::StatusOr<Values> PassOn(SessionInterface& inner, const detail::Request& request) {
    return inner.DoRun(request);
  }

 private:
  virtual absl::StatusOr<Values> DoRun(const detail::Request& request) = 0;
};

// Runs a scaffold's ops, with no hooks and no threads. Any thread may run ops that are no step, and
// those cannot use collectives; steps are for one thread.
//
// A failed step fails the job on all ranks. A step that meets the end of the input on one rank ends
// with EndOfInput on all, provided that the rank meets it before the step's last collective.
class Session final : public SessionInterface, public std::enable_shared_from_this<Session> {
 public:
  // Freezes the scaffold until Close. Initializes and restores nothing: see SessionManager.
  static std::shared_ptr<Session> Create(Scaffold& scaffold);

  bool ShouldStop() override { return closed_; }
  // Later runs fail. Those under way on other threads finish.
  absl::Status Close() override;
  Session& raw() const override { return const_cast<Session&>(*this); }

  Job& job() const { return job_; }
  // The step of the checkpoint that this session began from, if any.
  std::optional<int64_t> restored_step() const;
  // What the session was restored through; null if it has none, or no longer.
  std::shared_ptr<Saver> saver() const;
  // The last step that this session completed, or null. For the thread that makes the steps.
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
  const std::shared_ptr<JobServices>
      services_;  // Another thread may run ops after the Job is gone.
  const std::shared_ptr<SessionContents> contents_;
  std::shared_ptr<void> freeze_;
  std::optional<Step> last_step_;
  std::atomic<bool> in_step_ = false;
  std::atomic<bool> closed_ = false;
};

}  // namespace convoy
