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

struct QueueOptions {
  size_t capacity = 32;  // At least 1.
  // Hand out a random item instead of the oldest.
  bool shuffle = false;
  uint64_t seed = 0;
  // Until the queue is closed, a dequeue waits for this many items to be left over.
  size_t min_after_dequeue = 0;
};

// The part of a Queue that does not depend on its items. No other class derives from it.
// Thread-safe.
class QueueBase {
 public:
  QueueBase(const QueueBase&) = delete;
  QueueBase& operator=(const QueueBase&) = delete;
  virtual ~QueueBase() = default;

  // New enqueues fail with Cancelled; dequeues take what is left, and then fail with EndOfInput.
  // Enqueues that are blocked already still finish. Neither method waits.
  void Close();
  // The same, but blocked enqueues fail too.
  void Cancel();

  bool closed() const;
  size_t size() const;
  // How many threads wait for room. If some usually do, the input keeps up.
  int blocked_enqueues() const;

  // Empties and opens the queue, for a new session. No thread may be using it.
  void Reset();

 protected:
  explicit QueueBase(const QueueOptions& options);

  detail::Mutex& mutex() const ABSL_LOCK_RETURNED(mutex_) { return mutex_; }

  // These wait for room or for items. After a success the caller must add or take the items before
  // it releases `lock`.
  absl::Status Admit(detail::MutexLock& lock, absl::Duration timeout)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Claim(detail::MutexLock& lock, size_t& count, bool allow_fewer,
                     absl::Duration timeout) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The position of the next item to take.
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

// Thread-safe. A call that is still blocked after `timeout` fails with DeadlineExceeded.
template <typename T>
class Queue final : public QueueBase {
 public:
  explicit Queue(const QueueOptions& options = {}) : QueueBase(options) {}

  absl::Status Enqueue(T item, absl::Duration timeout = absl::InfiniteDuration()) {
    detail::MutexLock lock(mutex());
    absl::Status admitted = Admit(lock, timeout);
    if (admitted.ok()) items_.push_back(std::move(item));
    return admitted;
  }

  absl::StatusOr<T> Dequeue(absl::Duration timeout = absl::InfiniteDuration()) {
    absl::StatusOr<std::vector<T>> items = DequeueMany(1, timeout);
    if (!items.ok()) return items.status();
    return std::move(items->front());
  }

  // Exactly `count` items. A closed queue with fewer keeps them, and gives EndOfInput.
  absl::StatusOr<std::vector<T>> DequeueMany(size_t count,
                                             absl::Duration timeout = absl::InfiniteDuration()) {
    return Take(count, /*allow_fewer=*/false, timeout);
  }

  // The same, but a closed queue gives its last, short batch.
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
