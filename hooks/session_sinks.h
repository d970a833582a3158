// Ties a training session's sinks to its checkpoints and its outcome, so that no metric is lost
// unnoticed, and a failing sink costs no step.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "convoy/session_manager/scaffold.h"
#include "metrics/internal/sink_writer.h"

namespace convoy {

class HookContext;

// It is a State so that every checkpoint, whoever takes it, first has the sinks flushed. If one of
// them fails, the checkpoint keeps the backlog, and the next start writes it. Otherwise it adds
// nothing to a checkpoint. Every rank has one, and calls it as a hook's methods are called.
class SessionSinks final : public State, public std::enable_shared_from_this<SessionSinks> {
 public:
  explicit SessionSinks(Sinks sinks) : sinks_(std::move(sinks)) {}

  void Begin(Scaffold& scaffold);
  void OpenSession(HookContext& context);
  // The session has made a step, so what the sinks hold of lost steps can go.
  void Start() { writer_->Start(); }
  // For the global step.
  absl::Status Write(HookContext& context, Summaries summaries);
  // Fails if a sink lacks something, unless the run was preempted and so will be started again.
  absl::Status End(HookContext& context);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  bool IsSaved(const HookContext& context) const;
  void BoundMemory(HookContext& context);
  absl::Status WriteAtClose(HookContext& context, Summaries summaries);

  const Sinks sinks_;
  mutable std::optional<SinkWriter> writer_;  // Save flushes it.
  std::optional<MetricBacklog> restored_;
  bool is_in_scaffold_ = false;
  bool was_failing_at_end_ = false;
  absl::Status outcome_;  // An error here is for End to return, since any earlier would lose steps.
};

}  // namespace convoy
