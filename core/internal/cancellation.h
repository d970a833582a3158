// A cancellation token, with which one thread interrupts the waits of others and tells them why.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/internal/failure.h"
#include "core/internal/mutex.h"

namespace convoy {

// A Cancellation can be cancelled only once, and keeps the first reason that it is given.
// Thread-safe.
class Cancellation {
 public:
  using Callback = std::function<void(const absl::Status& reason)>;
  // Keeps a callback registered. Destroying a Subscription removes the callback, and waits if it is
  // running. It must not outlive the Cancellation, nor be destroyed from inside a callback.
  using Subscription = std::shared_ptr<void>;

  // Wakes all waiters and runs the callbacks. Returns whether this call was the first; later calls
  // do nothing. `reason` may be OK.
  bool Cancel(const absl::Status& reason);

  bool cancelled() const { return cancelled_.load(std::memory_order_acquire); }

  // Returns the reason that the first call of Cancel gave, or OK if there has been no such call.
  absl::Status reason() const;

  // Blocks until this object is cancelled or `timeout` has passed. Returns whether it is cancelled.
  bool WaitFor(absl::Duration timeout) const;

  // Arranges for `callback` to be called once, on the thread that calls Cancel. If Cancel has been
  // called already, the callback runs at once on the calling thread.
  [[nodiscard]] Subscription OnCancel(Callback callback);

 private:
  std::atomic<bool> cancelled_ = false;
  mutable Mutex mutex_;
  mutable std::condition_variable changed_;
  Failure reason_;  // Written once, before `cancelled_` is set, and then read without a lock.

  // This mutex is separate from `mutex_`, so that a callback may call Cancel or WaitFor.
  Mutex callbacks_mutex_;
  std::list<Callback> callbacks_ ABSL_GUARDED_BY(callbacks_mutex_);
};

}  // namespace convoy
