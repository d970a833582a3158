// A bounded queue between input threads and the training loop.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <random>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "convoy/core/detail/mutex.h"
#include "convoy/core/status.h"

namespace convoy {

// Options of a Queue.
struct QueueOptions {
  // How many items the queue holds before an enqueue blocks. At least 1.
  size_t capacity = 32;
  // Whether a dequeue takes a random item instead of the oldest.
  bool shuffle = false;
  // The random seed for `shuffle`.
  uint64_t seed = 0;
  // How many items a dequeue must leave in the queue, so that `shuffle` has enough to choose from.
  // It no longer applies once the queue is closed.
  size_t min_after_dequeue = 0;
};

// The methods of a Queue that do not depend on the type of its items. Do not derive from it.
// Thread-safe.
class QueueBase {
 public:
  QueueBase(const QueueBase&) = delete;
  QueueBase& operator=(const QueueBase&) = delete;
  virtual ~QueueBase() = default;

  // Closes the queue, without waiting. New enqueues fail with Cancelled, but those that are already
  // blocked still finish. Dequeues take the remaining items, and then fail with EndOfInput.
  void Close();
  // Closes the queue like Close, and also makes blocked enqueues fail with Cancelled.
  void Cancel();

  // Whether Close or Cancel has been called.
  bool closed() const;
  // The number of items in the queue.
  size_t size() const;
  // How many threads are waiting for room. If some usually are, the input keeps up with training.
  int blocked_enqueues() const;

  // Empties and reopens the queue, for a new session. No thread may be using it.
  void Reset();

 protected:
  explicit QueueBase(const QueueOptions& options);

  detail::Mutex& mutex() const ABSL_LOCK_RETURNED(mutex_) { return mutex_; }

  // Waits for room for one item. After a success, add the item before releasing `lock`.
  absl::Status Admit(detail::MutexLock& lock, absl::Duration timeout)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Waits for `count` items, and lowers `count` if `allow_fewer` and the queue is closed. After a
  // success, take the items before releasing `lock`.
  absl::Status Claim(detail::MutexLock& lock, size_t& count, bool allow_fewer,
                     absl::Duration timeout) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The position of the next item to take, in a queue of `among` items.
  size_t Pick(size_t among) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

 private:
  virtual void DropItems() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;

  const QueueOptions options_;
  mutable detail::Mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_items_;
  std::mt19937_64 random_ ABSL_GUARDED_BY(mutex_);
  size_t size_ ABSL_GUARDED_BY(mutex_) = 0;
  int blocked_enqueues_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
};

// A bounded, blocking queue that is thread-safe. A call that is still blocked after its `timeout`
// fails with DeadlineExceeded. The items are not saved in checkpoints.
template <typename T>
class Queue final : public QueueBase {
 public:
  explicit Queue(const QueueOptions& options = {}) : QueueBase(options) {}

  // Adds an item, waiting for room if the queue is full. Fails with Cancelled if it is closed.
  absl::Status Enqueue(T item, absl::Duration timeout = absl::InfiniteDuration()) {
    detail::MutexLock lock(mutex());
    absl::Status admitted = Admit(lock, timeout);
    if (admitted.ok()) items_.push_back(std::move(item));
    return admitted;
  }

  // Takes one item, waiting for it if necessary. Returns EndOfInput if the queue is closed and
  // empty.
  absl::StatusOr<T> Dequeue(absl::Duration timeout = absl::InfiniteDuration()) {
    absl::StatusOr<std::vector<T>> items = DequeueMany(1, timeout);
    if (!items.ok()) return items.status();
    return std::move(items->front());
  }

  // Takes exactly `count` items. A closed queue that has fewer keeps them, and returns EndOfInput.
  absl::StatusOr<std::vector<T>> DequeueMany(size_t count,
                                             absl::Duration timeout = absl::InfiniteDuration()) {
    return Take(count, /*allow_fewer=*/false, timeout);
  }

  // Takes `count` items like DequeueMany, but a closed queue that has fewer returns those.
  absl::StatusOr<std::vector<T>> DequeueUpTo(size_t count,
                                             absl::Duration timeout = absl::InfiniteDuration()) {
    return Take(count, /*allow_fewer=*/true, timeout);
  }

 private:
  absl::StatusOr<std::vector<T>> Take(size_t count, bool allow_fewer, absl::Duration timeout) {
    detail::MutexLock lock(mutex());
    if (absl::Status claimed = Claim(lock, count, allow_fewer, timeout); !claimed.ok())
      return claimed;
    std::vector<T> taken;
    taken.reserve(count);
    while (taken.size() < count) {
      if (const size_t at = Pick(items_.size()); at != 0) std::swap(items_[at], items_.front());
      taken.push_back(std::move(items_.front()));
      items_.pop_front();
    }
    return taken;
  }

  void DropItems() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex()) { items_.clear(); }

  std::deque<T> items_ ABSL_GUARDED_BY(mutex());
};

}  // namespace convoy
