#include "core/internal/cancellation.h"

#include <utility>

#include "core/internal/failure.h"
#include "core/internal/mutex.h"

namespace convoy {

bool Cancellation::Cancel(const absl::Status& reason) {
  {
    const MutexLock lock(mutex_);
    if (cancelled()) return false;
    reason_ = Failure::From(reason);
    cancelled_.store(true, std::memory_order_release);
    changed_.notify_all();
  }
  const MutexLock lock(callbacks_mutex_);
  for (const Callback& callback : callbacks_) callback(this->reason());
  return true;
}

absl::Status Cancellation::reason() const {
  return cancelled() ? reason_.ToStatus() : absl::OkStatus();
}

bool Cancellation::WaitFor(absl::Duration timeout) const {
  MutexLock lock(mutex_);
  return convoy::WaitFor(changed_, lock, timeout, [this] { return cancelled(); });
}

Cancellation::Subscription Cancellation::OnCancel(Callback callback) {
  MutexLock lock(callbacks_mutex_);
  if (cancelled()) {
    lock.Unlock();
    callback(reason());
    return nullptr;
  }
  const auto entry = callbacks_.insert(callbacks_.end(), std::move(callback));
  return {nullptr, [this, entry](void* /*unused*/) {
            const MutexLock erase_lock(callbacks_mutex_);
            callbacks_.erase(entry);
          }};
}

}  // namespace convoy
