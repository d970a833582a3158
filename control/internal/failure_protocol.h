// A rank's side of the one protocol by which a job agrees on its failure, whatever the training
// threads are doing. A failure takes this way:
//
// 1. A rank calls Report. That interrupts its own waits, and sends the error to the Arbiter.
// 2. The Arbiter announces the first error that it gets as the verdict, which interrupts the waits
//    of every rank. A crash or a hang, which no rank reports, is found by its Watchdog.
// 3. Each rank calls AskForRetry or Leave. If all ask, a new generation begins in the same
//    processes. Otherwise the Arbiter records the outcome in the run's status, and the job ends.
#pragma once

#include <condition_variable>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "control/internal/control_channel.h"
#include "control/internal/current_failure.h"
#include "control/internal/vitals.h"
#include "convoy/core/logger.h"
#include "core/internal/mutex.h"

namespace convoy {

class ArbiterThread;
namespace wire {
class ControlMessage;
}  // namespace wire

// A thread of its own listens to the arbiter, and answers every pulse with a heartbeat.
// Thread-safe.
class FailureProtocol {
 public:
  struct Options {
    int rank = 0;
    int size = 1;
    // Whether the process is this rank alone. Only then is it ended when it is stuck or cut off.
    bool rank_is_process = false;
    std::shared_ptr<Vitals> vitals;
    std::shared_ptr<Logger> log;
  };

  // Runs the arbiter or its deputy too, if `ends` has a hub.
  FailureProtocol(ControlEnds ends, Options options);
  FailureProtocol(const FailureProtocol&) = delete;
  FailureProtocol& operator=(const FailureProtocol&) = delete;
  ~FailureProtocol();

  const std::shared_ptr<Vitals>& vitals() const { return options_.vitals; }

  // That of the current generation.
  std::shared_ptr<CurrentFailure> failure() const;

  // Sends a heartbeat now, for a timeout that must hold even if the process freezes next.
  void ShareVitals();

  void Report(const absl::Status& error);

  // The next three are for after a failure. This one returns the rank's own error if the arbiter
  // does not answer.
  absl::Status AwaitVerdict();

  // Returns true once every rank has asked, and a new generation has begun. Returns false if a rank
  // leaves instead, or on a timeout. Then this rank must leave too.
  bool AskForRetry(absl::Duration timeout);

  // Returns when the verdict has been logged. `own_error` is one that the program itself has
  // returned, or OK. If all ranks leave with the same, such as for a bad flag, none is blamed.
  void Leave(const absl::Status& own_error);

  // For when every rank has come to the end. Returns when the completion has been recorded, or with
  // the failure that has prevented it.
  absl::Status Complete(bool preempted);

  void StopListening();

 private:
  void Listen(const std::stop_token& stop);
  std::vector<std::string> Receive();
  void Handle(const wire::ControlMessage& message);
  void End(const absl::Status& outcome);
  void Send(wire::ControlMessage& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendToAll(const std::string& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendHeartbeat() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::vector<Link> links_ ABSL_GUARDED_BY(mutex_);  // To the arbiter, and to its deputy if any.
  int generation_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<CurrentFailure> failure_ ABSL_GUARDED_BY(mutex_);
  bool reported_ ABSL_GUARDED_BY(mutex_) = false;
  bool no_retry_ ABSL_GUARDED_BY(mutex_) = false;
  bool leaving_ ABSL_GUARDED_BY(mutex_) = false;
  bool over_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_in_failure_ ABSL_GUARDED_BY(mutex_) = false;

  std::unique_ptr<ArbiterThread> arbiter_;
  Descriptor alarm_;  // Ends the listener's wait.
  std::jthread listener_;
};

}  // namespace convoy
