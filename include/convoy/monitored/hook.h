// Code that runs around a session's runs.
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

// Where a session stands. Hooks that take checkpoints or act at the end of training need this.
struct SessionState {
  // In AfterStep and SaveStep: whether the ranks have agreed to save now.
  bool save_agreed = false;
  // The metric that a hook has given to SaveTogether in this step.
  std::optional<double> save_metric;
  // Whether a hook on this rank has called BlockSaves.
  bool saves_blocked = false;
  // Whether the global step's checkpoint, if it gets one, is still to be taken. That is so from the
  // step's AfterRun until its SaveStep.
  bool step_is_open = false;
  // From AfterStep on: whether the session stops on a wish, as it does when it is preempted.
  bool stop_agreed = false;
  // Whether the session is being closed, so that no step follows.
  bool closing = false;
};

// A hook's view of its session. Valid during the call that it is passed to.
class HookContext {
 public:
  Job& job() const;
  // The raw session: its runs bypass the hooks.
  Session& session() const;
  // Of this session. Start a hook's threads here, in AfterCreateSession.
  Coordinator& coordinator() const;
  int64_t global_step() const;
  SessionState state() const;

  // Hands a value for the current step to every hook's AfterLog, on this rank. Sinks write the
  // chief's. Numbers that one call of a hook logs under one name are averaged. It throws if another
  // hook has logged that name.
  void Log(std::string name, Summary::Value value);
  void Log(std::string name, double value) { Log(std::move(name), Summary::Value(value)); }

  // Every rank calls these three, and gets the same. The loss and what ops logged in the last step,
  // as means over the ranks' samples; empty before the session's first step.
  absl::StatusOr<Metrics> ReadMetrics() const;
  // One of those. If there is none, the error lists their names.
  absl::StatusOr<double> ReadMetric(const std::string& name) const;
  // A mean is weighted by the ranks' samples in the last step.
  absl::StatusOr<double> Reduce(double value, ReduceOp op = ReduceOp::kMean) const;

  // Wishes, which any one rank may have. The current run goes on. A single rank acts when it is
  // over; several ranks vote, and all act one step later.
  void RequestStop();
  void RequestSave();

  // Stops after the current run, with no vote. Every rank must call it at the same point, which is
  // safe for what follows from the step number or from reduced values. From a chief-only hook it
  // is only a wish.
  void StopTogether();
  // Likewise saves this step while it is open, with `metric` for keeping the best checkpoints. At
  // any other time it saves the next step, without the metric.
  void SaveTogether(std::optional<double> metric = std::nullopt);

  // Says that this rank's state has gone bad: no later state of this session is saved, by any rank.
  void BlockSaves();

  // For the library.
  explicit HookContext(HookBoard& board) : board_(board) {}
  HookBoard& board() const { return board_; }

 private:
  HookBoard& board_;
};

class BeforeRunContext : public HookContext {
 public:
  const RunArgs& caller_args() const;
  // Whether the caller's fetches make a step.
  bool is_step() const;

  // Adds to the same run. An op that two parties feed fails the run. A chief-only hook cannot feed
  // a step, and what only it fetches cannot use collectives.
  void Fetch(const AnyOp& op);
  template <typename T>
  void Feed(const Op<T>& op, std::type_identity_t<T> value) {
    Feed(convoy::Feed(op, std::move(value)));
  }
  void Feed(convoy::Feed feed);

  // For the library.
  BeforeRunContext(HookBoard& board, size_t hook) : HookContext(board), hook_(hook) {}

 private:
  size_t hook_;
};

class AfterRunContext : public HookContext {
 public:
  // What this hook fetched.
  const Values& values() const { return values_; }
  // The step that the run made; null if it was none.
  const Step* step() const { return step_; }

  // For the library.
  AfterRunContext(HookBoard& board, Values values, const Step* step)
      : HookContext(board), values_(std::move(values)), step_(step) {}

 private:
  Values values_;
  const Step* step_;
};

class AfterLogContext : public HookContext {
 public:
  // What hooks have logged on this rank since the last AfterLog, all for the global step.
  const Summaries& summaries() const { return summaries_; }
  // The scalar among them with that name.
  std::optional<double> Scalar(absl::string_view name) const;

  // For the library.
  AfterLogContext(HookBoard& board, Summaries summaries)
      : HookContext(board), summaries_(std::move(summaries)) {}

 private:
  Summaries summaries_;
};

// Every method is optional, runs on the session's thread, and may throw. Each visits the hooks in
// the order of their list, and an error skips the rest, except in End. A hook that is on every rank
// may use collectives. Each rank has an object of its own, which serves one session at a time.
class Hook {
 public:
  virtual ~Hook() = default;

  // For errors. By default the name of the class.
  virtual std::string name() const;

  // Once, while ops and state can still be added. What it adds leaves the scaffold when the session
  // that called it is closed. A later session starts as any does: from the run directory,
  // or afresh. So name a state "optional/NAME" if the hook may join or leave a run.
  virtual absl::Status Begin(Scaffold& /*scaffold*/) { return absl::OkStatus(); }
  // For each session, so again after a recovery. State is restored, and queue runners have started.
  virtual absl::Status AfterCreateSession(HookContext& /*context*/) { return absl::OkStatus(); }

  virtual absl::Status BeforeRun(BeforeRunContext& /*run*/) { return absl::OkStatus(); }
  virtual absl::Status AfterRun(AfterRunContext& /*run*/) { return absl::OkStatus(); }

  // If hooks have logged on this rank: after all their AfterCreateSession, AfterRun, AfterStep,
  // SaveStep or End. What chief-only hooks logged comes in a call of its own, without collectives.
  virtual absl::Status AfterLog(AfterLogContext& /*log*/) { return absl::OkStatus(); }

  // After every hook's AfterRun of a step, when the vote is in.
  virtual absl::Status AfterStep(HookContext& /*context*/) { return absl::OkStatus(); }

  // Last in a step, for taking checkpoints. Hooks that say that they take them are called after all
  // the others, so that a checkpoint has whatever those have changed or logged here.
  virtual absl::Status SaveStep(HookContext& /*context*/) { return absl::OkStatus(); }
  virtual bool takes_checkpoints() const { return false; }

  // When the session is closed and nothing has failed. Its threads still run, unless the input
  // ended.
  virtual absl::Status End(HookContext& /*context*/) { return absl::OkStatus(); }
};

using Hooks = std::vector<std::shared_ptr<Hook>>;

// Calls `hook` on the chief and does nothing elsewhere. It can neither leave the other ranks
// waiting nor split the replicas: a collective is an error, as are adding state or a step listener,
// and feeding a step.
std::shared_ptr<Hook> ChiefOnly(std::shared_ptr<Hook> hook);

}  // namespace convoy
