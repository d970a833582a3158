// Ties a training session's sinks to its checkpoints and its outcome, so that no metric is lost
// unnoticed and a failing sink loses no training step.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "convoy/session_manager/scaffold.h"
#include "metrics/internal/sink_writer.h"

namespace convoy {

class HookContext;
class Saver;

// SessionSinks is a State so that the sinks are flushed before every checkpoint, whoever takes it.
// If a sink fails, the checkpoint stores the backlog, which the next session writes. Otherwise it
// adds nothing to the checkpoint. Every rank has one, and calls it from a hook's matching methods.
class SessionSinks final : public State, public std::enable_shared_from_this<SessionSinks> {
 public:
  explicit SessionSinks(Sinks sinks) : sinks_(std::move(sinks)) {}

  void Begin(Scaffold& scaffold);
  // Opens the sinks, and has them closed when the session has ended.
  absl::Status OpenSession(HookContext& context);
  // Call it once the session has made a step. The sinks then discard what they hold of steps that
  // were lost.
  void Start();
  // Writes the summaries for the current global step.
  absl::Status Write(HookContext& context, Summaries summaries);
  // Writes those of a step that this session has made. No later step may have been written yet.
  absl::Status WriteStep(HookContext& context, int64_t step, Summaries summaries);
  // Fails if a sink lacks some metrics, unless the run was preempted and so will be started again.
  absl::Status End(HookContext& context);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  bool IsSaved(const HookContext& context) const;
  bool MustFlushForSave() const;
  void BoundMemory(HookContext& context);
  absl::Status WriteAtClose(HookContext& context, Summaries summaries);

  const Sinks sinks_;
  mutable std::optional<SinkWriter> writer_;  // It is mutable because Save flushes it.
  Sink::Ending ending_;
  std::weak_ptr<Saver> saver_;
  std::optional<MetricBacklog> restored_;
  bool is_in_scaffold_ = false;
  bool was_failing_at_end_ = false;
  // An error that End will return. Returning it any earlier would lose training steps.
  absl::Status outcome_;
};

}  // namespace convoy
