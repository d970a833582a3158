// Hooks, which are callbacks around a session's runs and steps, and the contexts that they receive.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "convoy/monitored/coordinator.h"
#include "convoy/monitored/summary.h"
#include "convoy/session_manager/session.h"

namespace convoy {

struct HookBoard;

// What the session is about to do, as HookContext::state() reports it. Only hooks that take
// checkpoints, or that act at the end of training, need it.
struct SessionState {
  // Whether the ranks have agreed to save this step. Valid in Hook::AfterStep and Hook::SaveStep.
  bool save_agreed = false;
  // The metric that a hook has passed to HookContext::SaveTogether in this step, if any.
  std::optional<double> save_metric;
  // Whether a hook on this rank has called HookContext::BlockSaves.
  bool saves_blocked = false;
  // Whether it is still early enough to have the current step saved. This is true during the step's
  // Hook::AfterRun and Hook::AfterStep, and false from its Hook::SaveStep on.
  bool step_is_open = false;
  // Whether the session is stopping because of HookContext::RequestStop or a preemption. Valid from
  // Hook::AfterStep on.
  bool stop_agreed = false;
  // Whether the session is being closed, so that no step follows.
  bool closing = false;
};

// A hook's access to its session: it can read and log metrics, and ask to stop or to save. A
// context is valid only during the call that it is passed to.
class HookContext {
 public:
  // The job, which gives the rank, the log and the communicator.
  Job& job() const;
  // The raw session. Runs on it bypass the hooks.
  Session& session() const;
  // The coordinator of this session's threads. Start a hook's threads with it, in
  // Hook::AfterCreateSession.
  Coordinator& coordinator() const;
  // How many steps the training has completed. In Hook::AfterRun that includes the step just run.
  int64_t global_step() const;
  // Whether the session is about to save, stop or close.
  SessionState state() const;

  // Logs a number, Histogram, Image or text for the current step. Every hook on this rank receives
  // it in Hook::AfterLog, and sinks write the chief's values. Numbers that a hook logs under one
  // name in one call are averaged. Throws if another hook has logged the same name.
  void Log(std::string name, Summary::Value value);
  // Logs a number for the current step, as the other overload does.
  void Log(std::string name, double value) { Log(std::move(name), Summary::Value(value)); }

  // Returns the loss and the metrics that ops logged in the last step, as means over all ranks'
  // samples. The result is empty before the session's first step. It is a collective: every rank
  // must call it, and all get the same result.
  absl::StatusOr<Metrics> ReadMetrics() const;
  // Returns one metric of ReadMetrics, or NotFound with the names that exist. Every rank must call
  // it.
  absl::StatusOr<double> ReadMetric(const std::string& name) const;
  // Combines `value` over the ranks. A mean is weighted by the ranks' samples in the last step.
  // Every rank must call it, and all get the same result.
  absl::StatusOr<double> Reduce(double value, ReduceOp op = ReduceOp::kMean) const;

  // Asks the session to stop. Any one rank may call it. The current run still finishes, and a job
  // of one rank stops after it. Several ranks vote on the request, and all stop one step later.
  void RequestStop();
  // Asks for a checkpoint. Any one rank may call it. A job of one rank saves at the end of the
  // step. Several ranks vote on the request, and all save one step later.
  void RequestSave();

  // Stops the session after the current run, without a vote. Every rank must call it at the same
  // point, so base the decision on the step number or on reduced values. In a chief-only hook it
  // acts as RequestStop.
  void StopTogether();
  // Saves the current step, without a vote. Every rank must call it at the same point. `metric` is
  // the value by which the best checkpoints are kept. Unless SessionState::step_is_open, it saves
  // the next step instead, without the metric. In a chief-only hook it acts as RequestSave.
  void SaveTogether(std::optional<double> metric = std::nullopt);

  // Declares this rank's state corrupt. From now on, no rank saves a checkpoint in this session.
  void BlockSaves();

  // For the library.
  explicit HookContext(HookBoard& board) : board_(board) {}
  HookBoard& board() const { return board_; }

 private:
  HookBoard& board_;
};

// The context of Hook::BeforeRun, through which a hook adds fetches and feeds to the coming run.
class BeforeRunContext : public HookContext {
 public:
  // The fetches and feeds that were passed to Run, without those that hooks have added.
  const RunArgs& caller_args() const;
  // Whether the caller's fetches need a training op, so that the run is a step.
  bool is_step() const;

  // Has the run compute `op` too. The hook finds its value in AfterRunContext::values(). An op that
  // only a chief-only hook fetches cannot use collectives.
  void Fetch(const AnyOp& op);
  // Replaces the value of `op` for the whole run. The run fails if the caller or another hook feeds
  // the same op. A chief-only hook cannot feed a step.
  template <typename T>
  void Feed(const Op<T>& op, std::type_identity_t<T> value) {
    Feed(convoy::Feed(op, std::move(value)));
  }
  // Adds a feed that has already been constructed, as the other overload does.
  void Feed(convoy::Feed feed);

  // For the library.
  BeforeRunContext(HookBoard& board, size_t hook) : HookContext(board), hook_(hook) {}

 private:
  size_t hook_;
};

// The context of Hook::AfterRun, which has the results of the run.
class AfterRunContext : public HookContext {
 public:
  // The values of the ops that this hook fetched in Hook::BeforeRun.
  const Values& values() const { return values_; }
  // The step that has just run, or null if the run was not a step.
  const Step* step() const { return step_; }

  // For the library.
  AfterRunContext(HookBoard& board, Values values, const Step* step)
      : HookContext(board), values_(std::move(values)), step_(step) {}

 private:
  Values values_;
  const Step* step_;
};

// The context of Hook::AfterLog, which has the values that hooks have logged.
class AfterLogContext : public HookContext {
 public:
  // What hooks have logged on this rank since the last Hook::AfterLog. All of it belongs to the
  // current global step.
  const Summaries& summaries() const { return summaries_; }
  // The number among summaries() that is called `name`, or std::nullopt if there is none.
  std::optional<double> Scalar(absl::string_view name) const;

  // For the library.
  AfterLogContext(HookBoard& board, Summaries summaries)
      : HookContext(board), summaries_(std::move(summaries)) {}

 private:
  Summaries summaries_;
};

// Callbacks that a session makes around its runs. Derive from it, and override the methods that you
// need. They are called on the thread that runs the session, and may throw.
//
// Each method is called on all hooks in the order of their list. An error fails the job and, except
// in End, skips the remaining hooks. A hook that every rank has may use collectives. Each rank
// needs its own hook object, which serves one session at a time.
class Hook {
 public:
  virtual ~Hook() = default;

  // The hook's name in error messages and traces. Defaults to the name of its class.
  virtual std::string name() const;

  // Called once, before the session is created, while ops and state can still be added. What it
  // adds is removed from the scaffold when the session is closed, so a later session restores it
  // from the run directory or starts afresh. Name a state "optional/NAME" if the hook may be added
  // to or removed from an existing run.
  virtual absl::Status Begin(Scaffold& /*scaffold*/) { return absl::OkStatus(); }
  // Called when the state has been restored or initialized and the queue runners have started. It
  // is called again after each recovery.
  virtual absl::Status AfterCreateSession(HookContext& /*context*/) { return absl::OkStatus(); }

  // Called before each run, whether or not it is a step. It may add fetches and feeds.
  virtual absl::Status BeforeRun(BeforeRunContext& /*run*/) { return absl::OkStatus(); }
  // Called after each successful run, whether or not it was a step.
  virtual absl::Status AfterRun(AfterRunContext& /*run*/) { return absl::OkStatus(); }

  // Called if hooks have logged something on this rank, once all of them have finished their
  // AfterCreateSession, AfterRun, AfterStep, SaveStep or End. What chief-only hooks have logged
  // arrives in a separate call, which cannot use collectives.
  virtual absl::Status AfterLog(AfterLogContext& /*log*/) { return absl::OkStatus(); }

  // Called after a step, once every hook's AfterRun has returned and the ranks' vote on stopping
  // and saving has been counted.
  virtual absl::Status AfterStep(HookContext& /*context*/) { return absl::OkStatus(); }

  // Called last in a step, for taking checkpoints.
  virtual absl::Status SaveStep(HookContext& /*context*/) { return absl::OkStatus(); }
  // Return true if SaveStep takes checkpoints. It is then called after the other hooks' SaveStep,
  // so that the checkpoint holds whatever they changed or logged there.
  virtual bool takes_checkpoints() const { return false; }

  // Called when the session is closed, unless something has failed. The session's threads are still
  // running, unless the input has ended.
  virtual absl::Status End(HookContext& /*context*/) { return absl::OkStatus(); }
};

// A list of hooks, in the order in which they are called.
using Hooks = std::vector<std::shared_ptr<Hook>>;

// Wraps `hook` so that it runs on the chief and does nothing on other ranks. To keep it from
// blocking the other ranks or making the replicas diverge, these are errors in such a hook: using a
// collective, adding state or a step listener, and feeding a step.
std::shared_ptr<Hook> ChiefOnly(std::shared_ptr<Hook> hook);

}  // namespace convoy
