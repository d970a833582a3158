#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "collectives/world.h"
#include "convoy/core/logger.h"
#include "core/cancellation.h"
#include "session_manager/arbiter.h"

namespace convoy {

// How ranks agree on a failure, whatever their training threads are doing. A rank reports its error
// to the chief; the chief announces the first as the verdict, which interrupts every rank; each
// rank then asks for another attempt, or leaves. A thread listens on each rank. Thread-safe.
class FailureProtocol {
 public:
  // `world` and `log` must outlive it.
  FailureProtocol(World& world, Logger& log);
  FailureProtocol(const FailureProtocol&) = delete;
  FailureProtocol& operator=(const FailureProtocol&) = delete;
  ~FailureProtocol();

  // Of the current attempt. Cancelled by this rank's error, or by the verdict if that comes first.
  std::shared_ptr<Cancellation> failure() const;

  void Report(const absl::Status& error);

  // The rest is for after a failure. This is the rank's own error if the chief does not answer.
  absl::Status AwaitVerdict();

  // Returns true once every rank has asked, and a new attempt has begun. Returns false if a rank
  // leaves instead, or on a timeout; then this one must leave too.
  bool AskForRetry(absl::Duration timeout);

  // Returns when the verdict has been logged. `own_text` is that of kLeaving.
  void Leave(const std::string& own_text);

  void StopListening();

 private:
  void Listen();
  void Handle(const ControlMessage& message);
  void Send(int to, ControlMessage::Type type, std::string payload = {});  // Needs mutex_.

  World& world_;
  Logger& log_;
  std::optional<Arbiter> arbiter_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  int32_t attempt_ = 0;
  std::shared_ptr<Cancellation> failure_ = std::make_shared<Cancellation>();
  std::string encoded_verdict_;
  bool reported_ = false;
  bool no_retry_ = false;
  bool leaving_ = false;
  bool over_ = false;

  std::thread listener_;
};

}  // namespace convoy
