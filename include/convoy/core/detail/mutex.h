// A std::mutex and its lock, with the annotations that let clang check every use of a field that is
// marked ABSL_GUARDED_BY. They are for convoy's own classes, and are not part of its API.
//
// absl::Mutex has such annotations too, but ThreadSanitizer cannot follow it unless Abseil itself
// was built with the sanitizer.
#pragma once

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace convoy::detail {

class ABSL_LOCKABLE Mutex : public std::mutex {};

// Holds the mutex until it is destroyed. A std::condition_variable can wait on it.
class ABSL_SCOPED_LOCKABLE MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : unique_lock(mutex) {}
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  // NOLINTNEXTLINE(modernize-use-equals-default): GCC allows no attribute on a defaulted function.
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}

  void Unlock() ABSL_UNLOCK_FUNCTION() { unlock(); }
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock(); }
};

}  // namespace convoy::detail
