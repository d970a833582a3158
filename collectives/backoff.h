#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>
#include <utility>

namespace convoy {

// How to pass the time between polls. Ranks of a step are seldom more than a few milliseconds
// apart, and a sleep would add to every step; so it first only offers its core to whoever needs it.
class Backoff {
 public:
  using Duration = std::chrono::steady_clock::duration;

  explicit Backoff(Duration stay_awake) : stay_awake_(stay_awake) {}

  // Starts over whenever `progress` has changed. Returns whether it slept.
  bool Pause(uint64_t progress) {
    if (std::exchange(progress_, progress) != progress) polls_ = 0;
    if (++polls_ < kSpins) return false;
    const auto now = std::chrono::steady_clock::now();
    if (polls_ == kSpins) since_ = now;
    if (now - since_ < stay_awake_) {
      std::this_thread::yield();
      return false;
    }
    std::this_thread::sleep_for(std::min<Duration>((now - since_) / 16, kLongestSleep));
    return true;
  }

 private:
  static constexpr int64_t kSpins = 64;
  static constexpr std::chrono::milliseconds kLongestSleep{2};

  const Duration stay_awake_;
  uint64_t progress_ = 0;
  int64_t polls_ = 0;
  std::chrono::steady_clock::time_point since_;
};

}  // namespace convoy
