#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"

namespace convoy {

// Short messages between ranks, outside the data path. Those from one rank to another keep their
// order. A rank may send to itself.
class ControlChannel {
 public:
  virtual ~ControlChannel() = default;

  // Thread-safe, and never waits for the receiver.
  virtual void Send(int to, std::string message) = 0;

  // From one thread, which must keep calling it for sends to make progress. May return early.
  virtual std::optional<std::string> Receive(absl::Duration timeout) = 0;
};

}  // namespace convoy
