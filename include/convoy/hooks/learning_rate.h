// Learning-rate schedules. A schedule is a function of the global step, so it has no state to save.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "convoy/monitored/hook.h"

namespace convoy {

// Returns the learning rate for a step. The first step is step 1.
using Schedule = std::function<double(int64_t step)>;

// A Schedule with a linear warm-up and an optional linear or cosine decay.
struct WarmupAndDecay {
  // The curve along which the rate falls. With kNone it stays at `peak`.
  enum class Decay : uint8_t { kNone, kLinear, kCosine };

  double peak = 0;             // The highest learning rate, which the warm-up ends at.
  int64_t warmup_steps = 0;    // The step at which the rate reaches `peak`.
  Decay decay = Decay::kNone;  // How the rate falls after the warm-up.
  int64_t last_step = 0;       // The step at which a decay ends; above `warmup_steps`.
  double floor = 0;            // The rate from `last_step` on, if there is a decay.

  // Returns the learning rate for `step`.
  double operator()(int64_t step) const;
};

// Returns a hook that calls `set` with the schedule's rate before each step's ops, and logs the
// rate as the metric "learning_rate". A second such hook logs "learning_rate_2". Give it to every
// rank.
std::shared_ptr<Hook> LearningRateHook(Schedule schedule, std::function<void(double)> set);

}  // namespace convoy
