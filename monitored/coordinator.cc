#include "convoy/monitored/coordinator.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/mutex.h"
#include "core/internal/random_scope.h"

namespace convoy {

struct Coordinator::Shared {
  struct Thread {
    std::string name;
    std::thread thread;  // It is detached, and so not joinable, once Join has given up on it.
    bool finished = false;
  };

  bool AllFinished() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return std::ranges::all_of(
        threads, [](const Thread& entry) { return entry.finished || !entry.thread.joinable(); });
  }

  CoordinatorOptions options;
  std::atomic<bool> stopped = false;  // It is written only with the mutex held.

  Mutex mutex;
  std::condition_variable changed;
  Failure first_error ABSL_GUARDED_BY(mutex) = Failure::From(absl::OkStatus());
  bool joined ABSL_GUARDED_BY(mutex) = false;
  bool running_callbacks ABSL_GUARDED_BY(mutex) = false;
  std::list<Thread> threads ABSL_GUARDED_BY(mutex);
  std::vector<std::function<void(const absl::Status&)>> callbacks ABSL_GUARDED_BY(mutex);
  std::vector<std::shared_ptr<const void>> kept_alive ABSL_GUARDED_BY(mutex);
};

Coordinator::Coordinator(CoordinatorOptions options)
    : shared_(std::make_shared<Shared>()), is_owner_(true) {
  shared_->options = options;
}

Coordinator::Coordinator(std::shared_ptr<Shared> shared)
    : shared_(std::move(shared)), is_owner_(false) {}

Coordinator::~Coordinator() {
  if (!is_owner_) return;
  RequestStop();
  Join().IgnoreError();
}

void Coordinator::StartThread(std::string name, ThreadBody body) {
  const MutexLock lock(shared_->mutex);
  Shared::Thread& entry = shared_->threads.emplace_back(Shared::Thread{.name = std::move(name)});
  const size_t place = shared_->threads.size();
  entry.thread = std::thread([shared = shared_, &entry, place, body = std::move(body)]() mutable {
    Coordinator coordinator(shared);
    absl::Status status = CatchExceptions([&] {
      const std::optional<uint64_t> seed = shared->options.seed;
      const std::shared_ptr<void> random_numbers =
          seed ? EnterRandomScope(SeedFromText(absl::StrCat(entry.name, " ", place, " ", *seed)))
               : nullptr;
      return body(coordinator);
    });
    if (!IsLocated(status)) status = Prefix(absl::StrCat("thread '", entry.name, "': "), status);
    if (!status.ok()) coordinator.RequestStop(status).IgnoreError();
    const bool only_noticed_the_stop = absl::IsCancelled(status) || IsEndOfInput(status);
    // Destroy the body before marking the thread finished. Its destructor is user code too, so the
    // grace period must cover it.
    body = nullptr;
    const MutexLock finish_lock(shared->mutex);
    // Keep an error that occurs after a clean stop, such as that of a last flush.
    if (!only_noticed_the_stop && !shared->joined && shared->first_error.ok()) {
      shared->first_error = Failure::From(status);
    }
    entry.finished = true;
    shared->changed.notify_all();
  });
}

void Coordinator::StartLoop(std::string name, Loop loop) {
  StartThread(std::move(name), [loop = std::move(loop)](Coordinator& self) -> absl::Status {
    if (loop.start) CONVOY_RETURN_IF_ERROR(loop.start(self));
    const auto start = std::chrono::steady_clock::now();
    const auto elapsed = [&] { return absl::FromChrono(std::chrono::steady_clock::now() - start); };
    for (absl::Duration due; !self.WaitForStop(due - elapsed()); due += loop.interval) {
      CONVOY_RETURN_IF_ERROR(loop.run(self));
    }
    return loop.stop ? loop.stop(self) : absl::OkStatus();
  });
}

absl::Status Coordinator::RequestStop(const absl::Status& reason) {
  const bool clean = IsEndOfInput(reason) && shared_->options.end_of_input_is_clean;
  absl::Status error = clean ? absl::OkStatus() : reason;

  MutexLock lock(shared_->mutex);
  if (shared_->joined && !error.ok()) return error;
  if (shared_->stopped) return absl::OkStatus();
  shared_->first_error = Failure::From(error);
  shared_->stopped = true;
  shared_->running_callbacks = true;
  shared_->changed.notify_all();
  const auto callbacks = std::exchange(shared_->callbacks, {});
  lock.Unlock();

  for (const auto& callback : callbacks) callback(error);

  lock.Lock();
  shared_->running_callbacks = false;
  shared_->changed.notify_all();
  return absl::OkStatus();
}

bool Coordinator::ShouldStop() const { return shared_->stopped; }

bool Coordinator::WaitForStop(absl::Duration timeout) const {
  MutexLock lock(shared_->mutex);
  return WaitFor(shared_->changed, lock, timeout, [this] { return ShouldStop(); });
}

absl::Status Coordinator::status() const {
  const MutexLock lock(shared_->mutex);
  return shared_->first_error.ToStatus();
}

void Coordinator::OnStop(std::function<void(const absl::Status&)> callback) {
  MutexLock lock(shared_->mutex);
  while (shared_->running_callbacks) shared_->changed.wait(lock);
  if (!ShouldStop()) {
    shared_->callbacks.push_back(std::move(callback));
    return;
  }
  lock.Unlock();
  callback(status());
}

absl::Status Coordinator::Join() {
  Shared& shared = *shared_;
  std::vector<std::thread> finished;
  {
    MutexLock lock(shared.mutex);
    while (!(shared.stopped || shared.AllFinished()) || shared.running_callbacks) {
      shared.changed.wait(lock);
    }
    WaitFor(shared.changed, lock, shared.options.grace_period,
            [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(shared.mutex) { return shared.AllFinished(); });
    for (Shared::Thread& entry : shared.threads) {
      if (!entry.thread.joinable()) continue;
      if (entry.finished) {
        finished.push_back(std::move(entry.thread));
      } else {
        entry.thread.detach();
      }
    }
    shared.threads.remove_if([](const Shared::Thread& entry) { return entry.finished; });
    shared.joined = true;
  }
  for (std::thread& thread : finished) thread.join();

  CONVOY_RETURN_IF_ERROR(status());
  const std::string live = LiveThreads();
  if (live.empty() || shared.options.ignore_live_threads) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat(
      "Still running ", absl::FormatDuration(shared.options.grace_period), " after the stop: ",
      live, ". A thread must check the coordinator, or wait only on queues that the stop closes."));
}

void Coordinator::KeepAlive(std::shared_ptr<const void> object) {
  const MutexLock lock(shared_->mutex);
  shared_->kept_alive.push_back(std::move(object));
}

std::string Coordinator::LiveThreads() const {
  const MutexLock lock(shared_->mutex);
  std::string names;
  for (const Shared::Thread& entry : shared_->threads) {
    if (entry.finished || entry.thread.joinable()) continue;
    absl::StrAppend(&names, names.empty() ? "" : ", ", "thread '", entry.name, "'");
  }
  return names;
}

void Coordinator::ClearStop() {
  const MutexLock lock(shared_->mutex);
  shared_->stopped = false;
  shared_->joined = false;
  shared_->first_error = Failure::From(absl::OkStatus());
}

}  // namespace convoy
