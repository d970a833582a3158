// Writes and reads the messages of control/internal/messages.proto.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "control/internal/heartbeat.h"
#include "control/internal/messages.pb.h"

namespace convoy {

// A launcher and a program work together only if they have the same version.
inline constexpr int kControlVersion = 6;

using wire::ControlMessage;

// Serializes a ControlMessage whose fields the function `fill` sets.
template <typename Fill>
std::string Say(const Fill& fill) {
  ControlMessage message;
  fill(message);
  return message.SerializeAsString();
}

std::string SayHeartbeat(const Heartbeat& beat);
std::string SayPulse(absl::Duration silence_limit);
wire::Hello MakeHello(int rank, const std::string& host);

// Parses a message. Malformed bytes give a message with no body.
ControlMessage ReadMessage(const std::string& bytes);
Heartbeat ReadHeartbeat(const wire::Heartbeat& message);

}  // namespace convoy
