// Threads that run beside the training, such as a learner's actors.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "convoy/monitored/trigger.h"

namespace convoy {

class ThreadMetrics;

// A thread's view of its session. Valid until the thread's body returns.
class ThreadContext {
 public:
  int index() const { return index_; }  // From 0, on each rank.
  // For a generator of the thread's own. It follows from the threads' name, the rank, the index and
  // the step that the session began from, so a resumed run does not play the same episodes again.
  uint64_t seed() const { return seed_; }

  bool ShouldStop() const { return coordinator_.ShouldStop(); }
  // Sleeps, and returns whether the thread should stop.
  bool WaitForStop(absl::Duration timeout = absl::InfiniteDuration()) const {
    return coordinator_.WaitForStop(timeout);
  }

  // When the hook is due, it logs the mean of what all ranks' threads have given since.
  void Log(const std::string& name, double value) const;

  const Job& job() const { return job_; }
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

// Starts `count` threads, NAME/0 and so on, in each session: so after the restore, and again after
// a recovery. Each calls a copy of `body(ThreadContext&)`, which returns a Status or nothing once
// it should stop. Its error or exception fails the job. It uses neither collectives nor the
// engine's random numbers. Give the hook to every rank, or to ChiefOnly.
template <typename Body>
std::shared_ptr<Hook> ThreadsHook(std::string name, int count, Body body,
                                  Every log_every = {.steps = 100}) {
  auto with_status = [body = std::move(body)](ThreadContext& thread) mutable {
    return detail::CallForStatus(body, thread);
  };
  return detail::MakeThreadsHook(std::move(name), count, std::move(with_status), log_every);
}

}  // namespace convoy
