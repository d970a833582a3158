// A clock for timeouts that does not count the time during which the process is suspended.

#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/time/time.h"

namespace convoy {

// A clock for a loop that waits for other processes. It counts at most half a second between two
// calls, so that no peer seems to have been silent after the whole job was suspended. Not
// thread-safe.
class AwakeClock {
 public:
  // Returns the time counted since construction. Call it several times a second.
  absl::Duration Now() {
    constexpr absl::Duration kLongestTick = absl::Milliseconds(500);
    const auto now = std::chrono::steady_clock::now();
    elapsed_ += std::min(absl::FromChrono(now - std::exchange(last_, now)), kLongestTick);
    return elapsed_;
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  absl::Duration elapsed_;
};

}  // namespace convoy
