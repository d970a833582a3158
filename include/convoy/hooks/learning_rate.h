// Learning rates that follow from the global step, which is all the state that they have.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "convoy/monitored/hook.h"

namespace convoy {

// The rate for a step; the first is step 1.
using Schedule = std::function<double(int64_t step)>;

// Rises in a line to `peak` at step `warmup_steps`, falls to `floor` at `last_step`, and stays.
struct WarmupAndDecay {
  enum class Decay : uint8_t { kNone, kLinear, kCosine };

  double peak = 0;
  int64_t warmup_steps = 0;
  Decay decay = Decay::kNone;
  int64_t last_step = 0;
  double floor = 0;

  double operator()(int64_t step) const;
};

// Calls `set` with each step's rate before its ops, and logs that as the metric "learning_rate".
// A second such hook logs "learning_rate_2". Give it to every rank.
std::shared_ptr<Hook> LearningRateHook(Schedule schedule, std::function<void(double)> set);

}  // namespace convoy
