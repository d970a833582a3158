#include "core/cancellation.h"

#include <utility>

#include "core/errors.h"
#include "core/wait.h"

namespace convoy {

bool Cancellation::Cancel(const absl::Status& reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (cancelled()) return false;
    encoded_reason_ = EncodeStatus(reason);
    cancelled_.store(true, std::memory_order_release);
    changed_.notify_all();
  }
  const std::scoped_lock lock(callbacks_mutex_);
  for (const Callback& callback : callbacks_) callback(this->reason());
  return true;
}

absl::Status Cancellation::reason() const {
  return cancelled() ? DecodeStatus(encoded_reason_) : absl::OkStatus();
}

bool Cancellation::WaitFor(absl::Duration timeout) const {
  std::unique_lock lock(mutex_);
  return convoy::WaitFor(changed_, lock, timeout, [this] { return cancelled(); });
}

Cancellation::Subscription Cancellation::OnCancel(Callback callback) {
  std::unique_lock lock(callbacks_mutex_);
  if (cancelled()) {
    lock.unlock();
    callback(reason());
    return nullptr;
  }
  const auto entry = callbacks_.insert(callbacks_.end(), std::move(callback));
  return {nullptr, [this, entry](void* /*unused*/) {
            const std::scoped_lock erase_lock(callbacks_mutex_);
            callbacks_.erase(entry);
          }};
}

}  // namespace convoy
