#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/time/time.h"

namespace convoy {

// For a loop that waits on others: it counts only the time during which the loop itself ran, so
// that after the whole job was suspended nobody seems to have been silent. Not thread-safe.
class AwakeClock {
 public:
  // Since construction. Call it several times a second.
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
