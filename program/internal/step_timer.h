// Measures the mean time of a training step.
#pragma once

#include <chrono>
#include <cstdint>

namespace convoy::program {

// Call Tick after each step. If there are more than 20 steps, the first 20 are left out as warm-up.
class StepTimer {
 public:
  void Tick() {
    end_ = Clock::now();
    if (++steps_ == kWarmUp) warm_ = end_;
  }

  double milliseconds_per_step() const {
    const bool is_warm = steps_ > kWarmUp;
    const std::chrono::duration<double, std::milli> time = end_ - (is_warm ? warm_ : start_);
    return steps_ == 0 ? 0 : time.count() / static_cast<double>(steps_ - (is_warm ? kWarmUp : 0));
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int64_t kWarmUp = 20;

  Clock::time_point start_ = Clock::now();
  Clock::time_point warm_;
  Clock::time_point end_;
  int64_t steps_ = 0;
};

}  // namespace convoy::program
