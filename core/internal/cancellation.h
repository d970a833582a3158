// A switch that one thread throws to make others stop waiting, with the reason why.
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

// It can be cancelled once, and keeps the first reason that it is given. Thread-safe.
class Cancellation {
 public:
  using Callback = std::function<void(const absl::Status& reason)>;
  // Destroying it ends the subscription, and waits if the callback is running. It must not outlive
  // the Cancellation, nor be destroyed from a callback.
  using Subscription = std::shared_ptr<void>;

  // Returns whether this call was the first. `reason` may be OK.
  bool Cancel(const absl::Status& reason);

  bool cancelled() const { return cancelled_.load(std::memory_order_acquire); }

  // The first reason, or OK while there is none.
  absl::Status reason() const;

  // Returns whether it was cancelled within `timeout`.
  bool WaitFor(absl::Duration timeout) const;

  // Calls `callback` once: on the thread that cancels, or here if that has happened already.
  [[nodiscard]] Subscription OnCancel(Callback callback);

 private:
  std::atomic<bool> cancelled_ = false;
  mutable Mutex mutex_;
  mutable std::condition_variable changed_;
  Failure reason_;  // Written once, before `cancelled_` is set, and then read without a lock.

  // Apart from `mutex_`, so that a callback may call Cancel or WaitFor.
  Mutex callbacks_mutex_;
  std::list<Callback> callbacks_ ABSL_GUARDED_BY(callbacks_mutex_);
};

}  // namespace convoy
