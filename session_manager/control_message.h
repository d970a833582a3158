// What ranks tell each other about a failure. The chief's Arbiter answers; see failure_protocol.h.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "absl/time/time.h"

namespace convoy {

// How long the ranks get to unwind, once one of them is leaving a failed job.
inline constexpr absl::Duration kLeavingGrace = absl::Seconds(3);

struct ControlMessage {
  enum class Type : uint8_t {
    // To the chief.
    kFailed,  // With the encoded error.
    kWantsToRetry,
    kLeaving,  // With the rank's error as plain text, if it is its own and has no location.
    // From the chief to all.
    kVerdict,  // With the encoded first error of the attempt.
    kRetry,    // Every rank wants to: the next attempt begins.
    kNoRetry,  // A rank is leaving.
    kOver,     // The verdict has been logged.
    // To oneself.
    kStopListening,
  };

  Type type = Type::kStopListening;
  int32_t attempt = 0;
  std::string payload;

  std::string Encode() const {
    std::string bytes(kHeadBytes, static_cast<char>(type));
    std::memcpy(&bytes[1], &attempt, sizeof(attempt));
    return bytes + payload;
  }

  static ControlMessage Decode(const std::string& bytes) {
    ControlMessage message{.type = static_cast<Type>(bytes.at(0)),
                           .payload = bytes.substr(kHeadBytes)};
    std::memcpy(&message.attempt, &bytes[1], sizeof(attempt));
    return message;
  }

 private:
  static constexpr size_t kHeadBytes = 1 + sizeof(attempt);
};

}  // namespace convoy
