#include "convoy/monitored/queue_runner.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"
#include "session_manager/internal/run_plan.h"

namespace convoy {
namespace {

absl::Status RunUntilDone(Session& session, const AnyOp& op, const QueueBase& queue,
                          const Coordinator& coordinator) {
  const RunArgs args{.fetches = {op}};
  while (!coordinator.ShouldStop()) {
    absl::Status status = session.Run(args).status();
    if (IsEndOfInput(status) || (absl::IsCancelled(status) && queue.closed())) break;
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace

QueueRunner::QueueRunner(std::string name, std::shared_ptr<QueueBase> queue,
                         std::vector<AnyOp> enqueue_ops)
    : name_(std::move(name)), queue_(std::move(queue)), enqueue_ops_(std::move(enqueue_ops)) {}

absl::Status QueueRunner::Start(const std::shared_ptr<Session>& session, Coordinator& coordinator) {
  if (running_ && *running_ > 0) return absl::OkStatus();
  if (!queue_ || enqueue_ops_.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("Queue runner '", name_, "' needs a queue and at least one op."));
  }
  for (const AnyOp& op : enqueue_ops_) {
    CONVOY_ASSIGN_OR_RETURN(const bool is_step, IsStep(session->graph(), {.fetches = {op}}));
    if (is_step) {
      return absl::InvalidArgumentError(absl::StrCat("Queue runner '", name_, "' cannot run '",
                                                     op.name(), "', which would make a step."));
    }
  }

  running_ = std::make_shared<std::atomic<size_t>>(enqueue_ops_.size());
  coordinator.OnStop([queue = queue_](const absl::Status&) { queue->Cancel(); });
  for (size_t i = 0; i < enqueue_ops_.size(); ++i) {
    coordinator.StartThread(
        absl::StrCat(name_, "/", i),
        [session, op = enqueue_ops_[i], queue = queue_, running = running_](Coordinator& own) {
          // Request the stop before closing the queue, or a consumer would mistake an error for the
          // end of the input.
          const absl::Status status = RunUntilDone(*session, op, *queue, own);
          if (!status.ok()) own.RequestStop(status).IgnoreError();
          if (--*running == 0 && !own.ShouldStop()) queue->Close();
          return absl::OkStatus();
        });
  }
  return absl::OkStatus();
}

void QueueRunner::Reset() {
  if (running_ && *running_ == 0) queue_->Reset();
}

}  // namespace convoy
