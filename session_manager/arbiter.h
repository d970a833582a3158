#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "collectives/control_channel.h"
#include "convoy/core/logger.h"
#include "session_manager/control_message.h"

namespace convoy {

// The chief's part in a failure: it picks the first error, decides between another attempt and the
// end, and logs the verdict once. For the thread that listens to the control channel.
class Arbiter {
 public:
  Arbiter(int ranks, ControlChannel& channel, Logger& log)
      : ranks_(ranks), channel_(channel), log_(log) {}

  void Handle(const ControlMessage& message);

  // Ends the job if the ranks' time to leave is up. Call it often.
  void CheckDeadline();

 private:
  void Announce(ControlMessage::Type type, std::string payload = {});
  void EndJob();

  const int ranks_;
  ControlChannel& channel_;
  Logger& log_;

  int32_t attempt_ = 0;
  std::string encoded_verdict_;
  int ranks_retrying_ = 0;
  int ranks_leaving_ = 0;
  std::string common_text_;  // Of all the ranks that are leaving; empty if they differ.
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  bool over_ = false;
};

}  // namespace convoy
