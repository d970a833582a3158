// Tracks what a rank is doing, for the watchdog, for finding stragglers, and for traces.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "convoy/core/clock.h"
#include "core/internal/mutex.h"

namespace convoy {

enum class Activity : uint8_t { kOp, kHook, kInputWait, kCollectiveWait, kSave, kRestore };

class ActivityScope;

// Records the progress, the waits and the current activity of one rank. It treats one thread as the
// training thread: the one that created it, or the one that last called AdoptThread. Thread-safe.
class ActivityTracker {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Snapshot {
    uint64_t progress = 0;  // A counter that changes whenever the rank makes progress.
    std::string place;  // What the training thread is doing, such as "op 'loss'". It may be empty.
    bool waiting = false;  // Whether the rank is waiting for other ranks, and for nothing else.
  };

  struct Span {
    Activity kind = Activity::kOp;
    std::string name;
    int thread = 0;  // The operating system's id for the thread.
    bool on_training_thread = false;
    Time begin;
    Time end;
  };

  // A trace keeps at most this many spans, and drops those that end later.
  static constexpr size_t kMostSpans = 1'000'000;

  // Makes the calling thread the training thread, unless the current one is inside an
  // ActivityScope.
  void AdoptThread();

  void Progress() { progress_.fetch_add(1, std::memory_order_relaxed); }

  // The host only queues work for its GPU. So while collectives are queued there, the GPU's state
  // decides whether the rank counts as waiting, whatever the training thread is doing.
  enum class GpuState : uint8_t { kIdle, kComputing, kWaitingForRanks };
  void set_gpu_state(GpuState state) { gpu_state_ = state; }

  // Returns the rank's current state. Only one observer may use it. Work on other threads counts as
  // progress only while the training thread waits for input or for a save, so that a thread that
  // runs on a timer cannot hide a hang.
  Snapshot Observe();

  // collective_wait and input_wait return the total time of the training thread's finished waits,
  // as measured by `clock`. The training thread must call set_clock before any other thread enters
  // a scope.
  void set_clock(std::shared_ptr<const Clock> clock) { clock_ = std::move(clock); }
  std::chrono::nanoseconds collective_wait() const {
    return std::chrono::nanoseconds(collective_wait_ns_);
  }
  std::chrono::nanoseconds input_wait() const { return std::chrono::nanoseconds(input_wait_ns_); }

  // A trace has a span for each scope, on any thread, that began and ended between StartTrace and
  // StopTrace. The spans are in the order in which they ended.
  void StartTrace();
  std::vector<Span> StopTrace();

 private:
  friend class ActivityScope;

  std::atomic<uint64_t> progress_ = 0;
  std::atomic<GpuState> gpu_state_ = GpuState::kIdle;
  std::shared_ptr<const Clock> clock_ = MakeSystemClock();
  std::atomic<int64_t> collective_wait_ns_ = 0;
  std::atomic<int64_t> input_wait_ns_ = 0;

  SpinLock lock_;  // While it is held, the training thread's scopes cannot be destroyed.
  std::thread::id training_thread_ ABSL_GUARDED_BY(lock_) = std::this_thread::get_id();
  const ActivityScope* innermost_ ABSL_GUARDED_BY(lock_) = nullptr;
  uint64_t training_progress_ ABSL_GUARDED_BY(lock_) = 0;
  bool others_progressed_ ABSL_GUARDED_BY(lock_) = false;
  int others_in_collectives_ ABSL_GUARDED_BY(lock_) = 0;

  std::atomic<bool> tracing_ = false;
  Mutex trace_mutex_;
  std::vector<Span> spans_ ABSL_GUARDED_BY(trace_mutex_);
};

// Marks what the calling thread is doing for as long as this object lives. Entering and leaving the
// scope both count as progress. `name` and `detail` (a hook's method, for example) must outlive it.
class ActivityScope {
 public:
  ActivityScope(ActivityTracker& tracker, Activity kind, absl::string_view name,
                absl::string_view detail = {})
      : ActivityScope(&tracker, kind, name, detail) {}
  // This constructor is for code that has no access to the job. It uses the tracker of the thread's
  // enclosing scope, and does nothing if there is none.
  ActivityScope(Activity kind, absl::string_view name);
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;
  ~ActivityScope();

  // Reports progress, such as a finished chunk of I/O, in the calling thread's current scope. Does
  // nothing outside a scope.
  static void Progress();

 private:
  friend class ActivityTracker;

  ActivityScope(ActivityTracker* tracker, Activity kind, absl::string_view name,
                absl::string_view detail);

  bool is_wait() const {
    return kind_ == Activity::kInputWait || kind_ == Activity::kCollectiveWait;
  }
  std::string FullName() const;
  std::string Describe() const;
  void CountProgress() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tracker_->lock_);
  void Account() const;

  ActivityTracker* const tracker_;
  const Activity kind_;
  const absl::string_view name_;
  const absl::string_view detail_;
  const ActivityScope* const outer_on_thread_;
  const ActivityScope* outer_in_tracker_ = nullptr;
  bool on_training_thread_ = false;
  bool traced_ = false;
  ActivityTracker::Time begin_;
  absl::Time wait_begin_;
};

}  // namespace convoy
