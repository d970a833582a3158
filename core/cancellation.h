#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace convoy {

// A one-way switch that keeps the first reason it was thrown for. Thread-safe.
class Cancellation {
 public:
  using Callback = std::function<void(const absl::Status& reason)>;
  // Destroying it ends the subscription, and waits if the callback is running. It must not outlive
  // the Cancellation, nor be destroyed from a callback.
  using Subscription = std::shared_ptr<void>;

  // Returns whether this call was the first. `reason` may be OK.
  bool Cancel(const absl::Status& reason);

  bool cancelled() const { return cancelled_.load(std::memory_order_acquire); }

  // A fresh copy of the first reason; OK while there is none.
  absl::Status reason() const;

  // Returns whether it was cancelled within `timeout`.
  bool WaitFor(absl::Duration timeout) const;

  // Calls `callback` once: on the thread that cancels, or here if that has happened already.
  [[nodiscard]] Subscription OnCancel(Callback callback);

 private:
  std::atomic<bool> cancelled_ = false;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::string encoded_reason_;  // Written once, before `cancelled_`.

  // Apart from `mutex_`, so that a callback may call Cancel or WaitFor.
  std::mutex callbacks_mutex_;
  std::list<Callback> callbacks_;
};

}  // namespace convoy
