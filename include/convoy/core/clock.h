#pragma once

#include <memory>

#include "absl/time/time.h"

namespace convoy {

// The time that schedules follow, so that a test can supply its own. Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;

  // Never goes backwards.
  virtual absl::Time Now() const = 0;
  virtual void SleepFor(absl::Duration duration) = 0;
};

// Starts at the time of day and then runs steadily, whatever is done to the system's clock.
std::shared_ptr<Clock> MakeSystemClock();

}  // namespace convoy
