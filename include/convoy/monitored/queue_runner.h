#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "convoy/monitored/coordinator.h"
#include "convoy/monitored/queue.h"
#include "convoy/session_manager/session.h"

namespace convoy {

// Keeps a queue filled: each op is run again and again, on a thread of its own, and enqueues as it
// sees fit. A thread ends quietly at the end of its input or when the queue is closed, and the last
// to end closes the queue. Any other error goes to the coordinator, whose stop cancels the queue.
//
// Usually given to a session in SessionOptions, which starts it. Not thread-safe.
class QueueRunner {
 public:
  // The threads are called NAME/0, NAME/1 and so on.
  QueueRunner(std::string name, std::shared_ptr<QueueBase> queue, std::vector<AnyOp> enqueue_ops);

  // Does nothing while the threads of an earlier call still run. Fails for an op that `session`
  // cannot run from another thread.
  absl::Status Start(const std::shared_ptr<Session>& session, Coordinator& coordinator);

  // If the runner has been started before, and has ended, empties and opens its queue.
  void Reset();

 private:
  const std::string name_;
  const std::shared_ptr<QueueBase> queue_;
  const std::vector<AnyOp> enqueue_ops_;
  std::shared_ptr<std::atomic<size_t>> running_;  // Null until the first start.
};

}  // namespace convoy
