#include "convoy/monitored/coordinator.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "core/macros.h"
#include "core/random_scope.h"
#include "core/wait.h"

namespace convoy {

struct Coordinator::Shared {
  struct Thread {
    std::string name;
    std::thread thread;  // Not joinable once Join has given up on it.
    bool finished = false;
  };

  bool AllFinished() const {
    return std::ranges::all_of(
        threads, [](const Thread& entry) { return entry.finished || !entry.thread.joinable(); });
  }

  CoordinatorOptions options;
  std::atomic<bool> stopped = false;  // Changed under the mutex.

  std::mutex mutex;
  std::condition_variable changed;
  std::string encoded_status = EncodeStatus(absl::OkStatus());
  bool joined = false;
  bool running_callbacks = false;
  std::list<Thread> threads;
  std::vector<std::function<void(const absl::Status&)>> callbacks;
  std::vector<std::shared_ptr<const void>> kept_alive;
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
  const std::scoped_lock lock(shared_->mutex);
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
    // Its destructor is the user's code too, and must fall within the grace period.
    body = nullptr;
    const std::scoped_lock finish_lock(shared->mutex);
    // What fails after a clean stop, such as a last flush, must not be lost.
    if (!only_noticed_the_stop && !shared->joined && DecodeStatus(shared->encoded_status).ok()) {
      shared->encoded_status = EncodeStatus(status);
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

  std::unique_lock lock(shared_->mutex);
  if (shared_->joined && !error.ok()) return error;
  if (shared_->stopped) return absl::OkStatus();
  shared_->encoded_status = EncodeStatus(error);
  shared_->stopped = true;
  shared_->running_callbacks = true;
  shared_->changed.notify_all();
  const auto callbacks = std::exchange(shared_->callbacks, {});
  lock.unlock();

  for (const auto& callback : callbacks) callback(error);

  lock.lock();
  shared_->running_callbacks = false;
  shared_->changed.notify_all();
  return absl::OkStatus();
}

bool Coordinator::ShouldStop() const { return shared_->stopped; }

bool Coordinator::WaitForStop(absl::Duration timeout) const {
  std::unique_lock lock(shared_->mutex);
  return WaitFor(shared_->changed, lock, timeout, [this] { return ShouldStop(); });
}

absl::Status Coordinator::status() const {
  const std::scoped_lock lock(shared_->mutex);
  return DecodeStatus(shared_->encoded_status);
}

void Coordinator::OnStop(std::function<void(const absl::Status&)> callback) {
  std::unique_lock lock(shared_->mutex);
  shared_->changed.wait(lock, [this] { return !shared_->running_callbacks; });
  if (!ShouldStop()) {
    shared_->callbacks.push_back(std::move(callback));
    return;
  }
  lock.unlock();
  callback(status());
}

absl::Status Coordinator::Join() {
  Shared& shared = *shared_;
  std::vector<std::thread> finished;
  {
    std::unique_lock lock(shared.mutex);
    shared.changed.wait(lock, [&] {
      return (shared.stopped || shared.AllFinished()) && !shared.running_callbacks;
    });
    WaitFor(shared.changed, lock, shared.options.grace_period,
            [&] { return shared.AllFinished(); });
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
  const std::scoped_lock lock(shared_->mutex);
  shared_->kept_alive.push_back(std::move(object));
}

std::string Coordinator::LiveThreads() const {
  const std::scoped_lock lock(shared_->mutex);
  std::string names;
  for (const Shared::Thread& entry : shared_->threads) {
    if (entry.finished || entry.thread.joinable()) continue;
    absl::StrAppend(&names, names.empty() ? "" : ", ", "thread '", entry.name, "'");
  }
  return names;
}

void Coordinator::ClearStop() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->stopped = false;
  shared_->joined = false;
  shared_->encoded_status = EncodeStatus(absl::OkStatus());
}

}  // namespace convoy
