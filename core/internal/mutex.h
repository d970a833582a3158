// The library's locks, and a wait on a condition variable that accepts any timeout.
#pragma once

#include <atomic>
#include <condition_variable>
#include <thread>

#include "absl/time/time.h"
#include "convoy/core/detail/mutex.h"

namespace convoy {

using detail::Mutex;
using detail::MutexLock;

// A lock for hot paths that hold it for only a few instructions, where a mutex would double the
// cost.
class ABSL_LOCKABLE SpinLock : public std::atomic_flag {};

class ABSL_SCOPED_LOCKABLE SpinLockHolder {
 public:
  explicit SpinLockHolder(SpinLock& lock) ABSL_EXCLUSIVE_LOCK_FUNCTION(lock) : lock_(lock) {
    while (lock_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  SpinLockHolder(const SpinLockHolder&) = delete;
  SpinLockHolder& operator=(const SpinLockHolder&) = delete;
  ~SpinLockHolder() ABSL_UNLOCK_FUNCTION() { lock_.clear(std::memory_order_release); }

 private:
  SpinLock& lock_;
};

// Works like std::condition_variable::wait_for, but also accepts a very long or infinite timeout,
// which would overflow the standard clock. A timeout of a year or more never expires.
// The analysis cannot tell that `lock` holds the mutex that `done` requires.
template <typename Predicate>
ABSL_NO_THREAD_SAFETY_ANALYSIS bool WaitFor(std::condition_variable& changed, MutexLock& lock,
                                            absl::Duration timeout, Predicate done) {
  if (timeout <= absl::ZeroDuration()) return done();
  if (timeout < absl::Hours(24 * 365)) {
    return changed.wait_for(lock, absl::ToChronoNanoseconds(timeout), done);
  }
  changed.wait(lock, done);
  return true;
}

}  // namespace convoy
