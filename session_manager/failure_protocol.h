#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "collectives/control_channel.h"
#include "convoy/core/logger.h"
#include "core/cancellation.h"
#include "session_manager/vitals.h"

namespace convoy {

class ArbiterThread;

// How ranks agree on a failure, whatever their training threads are doing. A rank reports its error
// to the arbiter, which announces the first as the verdict, which interrupts every rank; each rank
// then asks for another round, or leaves. A thread listens on each rank, and answers every pulse
// with a heartbeat. Thread-safe.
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

  // Of the current round. Cancelled by this rank's error, or by the verdict if that comes first.
  std::shared_ptr<Cancellation> failure() const;

  // Sends a heartbeat now, for a timeout that must hold even if the process freezes next.
  void ShareVitals();

  void Report(const absl::Status& error);

  // These are for after a failure. This is the rank's own error if the arbiter does not answer.
  absl::Status AwaitVerdict();

  // Returns true once every rank has asked, and a new round has begun. Returns false if a rank
  // leaves instead, or on a timeout; then this one must leave too.
  bool AskForRetry(absl::Duration timeout);

  // Returns when the verdict has been logged. `own_text` is that of kLeaving.
  void Leave(const std::string& own_text);

  // For when every rank has come to the end. Returns when the completion has been recorded, or with
  // the failure that has prevented it.
  absl::Status Complete(bool preempted);

  void StopListening();

 private:
  void Listen(const std::stop_token& stop);
  std::vector<std::string> Receive();
  void Handle(ControlMessage message);
  void End(const absl::Status& outcome);
  // These need mutex_.
  void Send(const std::string& message);
  void SendToAll(const std::string& message);
  void SendHeartbeat();

  const Options options_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Link> links_;  // To the arbiter, and to its deputy if it has one.
  int round_ = 0;
  std::shared_ptr<Cancellation> failure_ = std::make_shared<Cancellation>();
  std::string encoded_verdict_;
  bool reported_ = false;
  bool no_retry_ = false;
  bool leaving_ = false;
  bool over_ = false;

  std::unique_ptr<ArbiterThread> arbiter_;
  Descriptor alarm_;  // Ends the listener's wait.
  std::jthread listener_;
};

}  // namespace convoy
