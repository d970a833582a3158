// The clock that convoy reads and sleeps on, behind an interface so that a test can replace it.
#pragma once

#include <memory>

#include "absl/time/time.h"

namespace convoy {

// The source of time for periodic hooks, checkpoint retention and retries. Give your own to a job
// in JobOptions::clock. Implementations must be thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;

  // The current time, which never goes backwards.
  virtual absl::Time Now() const = 0;
  // Blocks the calling thread until `duration` has passed on this clock.
  virtual void SleepFor(absl::Duration duration) = 0;
};

// Returns a monotonic clock that starts at the time of day and ignores later changes to the
// system's clock.
std::shared_ptr<Clock> MakeSystemClock();

}  // namespace convoy
