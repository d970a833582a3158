#include "convoy/monitored/queue.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_format.h"
#include "core/internal/activity.h"
#include "core/internal/mutex.h"

namespace convoy {

QueueBase::QueueBase(const QueueOptions& options) : options_(options), random_(options.seed) {}

void QueueBase::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
  has_items_.notify_all();
}

void QueueBase::Cancel() {
  const MutexLock lock(mutex_);
  closed_ = cancelled_ = true;
  has_items_.notify_all();
  has_room_.notify_all();
}

bool QueueBase::closed() const {
  const MutexLock lock(mutex_);
  return closed_;
}

size_t QueueBase::size() const {
  const MutexLock lock(mutex_);
  return size_;
}

int QueueBase::blocked_enqueues() const {
  const MutexLock lock(mutex_);
  return blocked_enqueues_;
}

void QueueBase::Reset() {
  const MutexLock lock(mutex_);
  DropItems();
  size_ = 0;
  closed_ = cancelled_ = false;
  random_.seed(options_.seed);
}

absl::Status QueueBase::Admit(MutexLock& lock, absl::Duration timeout) {
  if (options_.capacity == 0)
    return absl::InvalidArgumentError("A queue needs a capacity above 0.");
  if (closed_) return absl::CancelledError("The queue is closed.");
  ++blocked_enqueues_;
  const bool in_time =
      WaitFor(has_room_, lock, timeout, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        return size_ < options_.capacity || cancelled_;
      });
  --blocked_enqueues_;
  // Notify even if this enqueue fails, since a consumer of a closed queue waits for all blocked
  // enqueues to end.
  has_items_.notify_all();
  if (cancelled_) return absl::CancelledError("The queue is closed.");
  if (!in_time) return absl::DeadlineExceededError("The queue stayed full.");
  ++size_;
  return absl::OkStatus();
}

absl::Status QueueBase::Claim(MutexLock& lock, size_t& count, bool allow_fewer,
                              absl::Duration timeout) {
  const size_t reserve = options_.min_after_dequeue;
  if (count > options_.capacity || reserve > options_.capacity - count) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "A queue of capacity %d can never give %d items and keep %d. Raise its capacity.",
        options_.capacity, count, reserve));
  }
  const auto is_settled = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return closed_ ? size_ >= count || blocked_enqueues_ == 0 : size_ >= count + reserve;
  };
  std::optional<ActivityScope> waiting;
  if (!is_settled()) waiting.emplace(Activity::kInputWait, "input");
  if (!WaitFor(has_items_, lock, timeout, is_settled)) {
    return absl::DeadlineExceededError("The queue had too few items.");
  }
  if (size_ < count && (size_ == 0 || !allow_fewer)) return EndOfInput();
  count = std::min(count, size_);
  size_ -= count;
  has_room_.notify_all();
  return absl::OkStatus();
}

size_t QueueBase::Pick(size_t among) { return options_.shuffle ? random_() % among : 0; }

}  // namespace convoy
