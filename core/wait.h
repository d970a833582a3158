#pragma once

#include <condition_variable>
#include <mutex>

#include "absl/time/time.h"

namespace convoy {

// std::condition_variable::wait_for, for any timeout: a long one would overflow the clock.
template <typename Predicate>
bool WaitFor(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
             absl::Duration timeout, Predicate done) {
  if (timeout <= absl::ZeroDuration()) return done();
  if (timeout < absl::Hours(24 * 365)) {
    return changed.wait_for(lock, absl::ToChronoNanoseconds(timeout), done);
  }
  changed.wait(lock, done);
  return true;
}

}  // namespace convoy
