// Background threads that run beside the training, such as actors in reinforcement learning.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "convoy/monitored/trigger.h"

namespace convoy {

class ThreadMetrics;

// What a thread of ThreadsHook knows of its session. It is valid until the thread's body returns.
class ThreadContext {
 public:
  // This thread's index among the hook's threads on this rank, from 0.
  int index() const { return index_; }
  // A seed for the thread's own random generator. It is derived from the hook's name, the rank, the
  // index and the step at which the session began, so a resumed run does not repeat its episodes.
  uint64_t seed() const { return seed_; }

  // Whether the thread's body should return. Check it regularly.
  bool ShouldStop() const { return coordinator_.ShouldStop(); }
  // Blocks until the thread should stop or `timeout` has passed, and returns ShouldStop().
  bool WaitForStop(absl::Duration timeout = absl::InfiniteDuration()) const {
    return coordinator_.WaitForStop(timeout);
  }

  // Records a value of the metric `name`. In each step that is due, the hook logs the mean of the
  // values that all ranks' threads have recorded since the last such step.
  void Log(const std::string& name, double value) const;

  const Job& job() const { return job_; }
  // The coordinator of the session's threads, through which a thread can request a stop.
  Coordinator& coordinator() const { return coordinator_; }

  // For the library.
  ThreadContext(const Job& job, Coordinator& coordinator, ThreadMetrics& metrics, int index,
                uint64_t seed)
      : job_(job), coordinator_(coordinator), metrics_(metrics), index_(index), seed_(seed) {}

 private:
  const Job& job_;
  Coordinator& coordinator_;
  ThreadMetrics& metrics_;
  int index_;
  uint64_t seed_;
};

namespace detail {

std::shared_ptr<Hook> MakeThreadsHook(std::string name, int count,
                                      std::function<absl::Status(ThreadContext&)> body,
                                      Every log_every);

}  // namespace detail

// Returns a hook that starts `count` threads, named NAME/0 and so on, once the state has been
// restored, and again after each recovery. Give it to every rank, or wrap it in ChiefOnly.
// `log_every` is how often the values from ThreadContext::Log are logged.
//
// Each thread calls its own copy of `body(ThreadContext&)`, which returns a Status or nothing once
// it should stop. An error or exception from it fails the job. It must use neither collectives nor
// the training's random generator.
template <typename Body>
std::shared_ptr<Hook> ThreadsHook(std::string name, int count, Body body,
                                  Every log_every = {.steps = 100}) {
  auto with_status = [body = std::move(body)](ThreadContext& thread) mutable {
    return detail::CallForStatus(body, thread);
  };
  return detail::MakeThreadsHook(std::move(name), count, std::move(with_status), log_every);
}

}  // namespace convoy
