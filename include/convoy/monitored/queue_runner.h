// Background threads that fill a queue by running ops.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "convoy/monitored/coordinator.h"
#include "convoy/monitored/queue.h"
#include "convoy/session_manager/session.h"

namespace convoy {

// Keeps a queue filled by running each of its ops repeatedly, on a thread of its own. The ops do
// the enqueuing. A thread ends without an error at the end of its input or when the queue is
// closed, and the last thread to end closes the queue. Any other error stops the coordinator, and
// any stop of the coordinator cancels the queue.
//
// Usually you list it in TrainingOptions or SessionOptions, and the session starts it. Not
// thread-safe.
class QueueRunner {
 public:
  // Creates a runner with one thread for each of `enqueue_ops`, named NAME/0, NAME/1 and so on.
  QueueRunner(std::string name, std::shared_ptr<QueueBase> queue, std::vector<AnyOp> enqueue_ops);

  // Starts the threads, unless those of an earlier call still run. Fails if an op is not in
  // `session`, or needs a step.
  absl::Status Start(const std::shared_ptr<Session>& session, Coordinator& coordinator);

  // Empties and reopens the queue, if the runner has been started and all its threads have ended.
  void Reset();

 private:
  const std::string name_;
  const std::shared_ptr<QueueBase> queue_;
  const std::vector<AnyOp> enqueue_ops_;
  std::shared_ptr<std::atomic<size_t>> running_;  // Null until the first start.
};

}  // namespace convoy
