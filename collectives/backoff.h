#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <thread>
#include <utility>

namespace convoy {

// How to pass the time between polls: spin, then offer the core to whoever needs it, then sleep.
class Backoff {
 public:
  using Duration = std::chrono::steady_clock::duration;

  // For a thread that has a core to itself. Ranks of a step are seldom more than a few
  // milliseconds apart, and waking up would add to every step.
  static Backoff OnOwnCore() { return {kSpins, std::chrono::milliseconds(20)}; }
  // For one that keeps another from working. Yielding is not enough for long: a core with waiters
  // looks busy, so the system would not move a working thread there.
  static Backoff OnSharedCore() { return {0, std::chrono::microseconds(50)}; }
  // For one beside a thread that computes. A yield would give that a whole time slice, during
  // which the network is idle, whereas a thread that wakes gets the core soon.
  static Backoff InBackground() { return {0, Duration::zero()}; }

  // Starts over whenever `progress` has changed. Returns how long to sleep, if that is due.
  std::optional<Duration> Poll(uint64_t progress) {
    if (std::exchange(progress_, progress) != progress) polls_ = 0;
    if (polls_++ < spins_) return std::nullopt;
    const auto now = std::chrono::steady_clock::now();
    if (polls_ == spins_ + 1) since_ = now;
    if (now - since_ >= stay_awake_) {
      return std::clamp<Duration>((now - since_) / 16, kShortestSleep, kLongestSleep);
    }
    std::this_thread::yield();
    return std::nullopt;
  }

  // The same, and sleeps.
  void Pause(uint64_t progress) {
    if (const auto sleep = Poll(progress)) std::this_thread::sleep_for(*sleep);
  }

  // It bounds how late a sleeper sees an error.
  static constexpr std::chrono::milliseconds kLongestSleep{2};

 private:
  static constexpr int64_t kSpins = 64;
  static constexpr std::chrono::microseconds kShortestSleep{10};

  Backoff(int64_t spins, Duration stay_awake) : spins_(spins), stay_awake_(stay_awake) {}

  const int64_t spins_;
  const Duration stay_awake_;
  uint64_t progress_ = 0;
  int64_t polls_ = 0;
  std::chrono::steady_clock::time_point since_;
};

}  // namespace convoy
