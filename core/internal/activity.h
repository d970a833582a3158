// What a rank is doing: for the watchdog, for finding stragglers, and for traces.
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

// One for each rank. The training thread is the one that made it, or that last adopted it.
// Thread-safe.
class ActivityTracker {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Snapshot {
    uint64_t progress = 0;  // Changes whenever the rank has got further.
    std::string place;      // Of the training thread, such as "op 'loss'"; may be empty.
    bool waiting = false;   // For other ranks, and for nothing else.
  };

  struct Span {
    Activity kind = Activity::kOp;
    std::string name;
    int thread = 0;  // The system's number for it.
    bool on_training_thread = false;
    Time begin;
    Time end;
  };

  // A trace keeps its first spans, up to this many.
  static constexpr size_t kMostSpans = 1'000'000;

  // Makes the caller the training thread, unless the present one is inside a scope.
  void AdoptThread();

  void Progress() { progress_.fetch_add(1, std::memory_order_relaxed); }

  // A host only queues work for its GPU, so while collectives are queued there, the GPU knows
  // better than the training thread whether the rank only waits.
  enum class GpuState : uint8_t { kIdle, kComputing, kWaitingForRanks };
  void set_gpu_state(GpuState state) { gpu_state_ = state; }

  // For one watcher. What other threads do is progress only while the training thread waits for
  // them, so that a thread on a timer cannot hide a hang.
  Snapshot Observe();

  // Running totals of the training thread's finished waits, by the job's clock. That thread
  // sets it, before any other has entered a scope.
  void set_clock(std::shared_ptr<const Clock> clock) { clock_ = std::move(clock); }
  std::chrono::nanoseconds collective_wait() const {
    return std::chrono::nanoseconds(collective_wait_ns_);
  }
  std::chrono::nanoseconds input_wait() const { return std::chrono::nanoseconds(input_wait_ns_); }

  // A trace has the scopes, of all threads, that began and ended while it ran, in order of ending.
  void StartTrace();
  std::vector<Span> StopTrace();

 private:
  friend class ActivityScope;

  std::atomic<uint64_t> progress_ = 0;
  std::atomic<GpuState> gpu_state_ = GpuState::kIdle;
  std::shared_ptr<const Clock> clock_ = MakeSystemClock();
  std::atomic<int64_t> collective_wait_ns_ = 0;
  std::atomic<int64_t> input_wait_ns_ = 0;

  SpinLock lock_;  // Holding it also keeps the training thread's scopes alive.
  std::thread::id training_thread_ ABSL_GUARDED_BY(lock_) = std::this_thread::get_id();
  const ActivityScope* innermost_ ABSL_GUARDED_BY(lock_) = nullptr;
  uint64_t training_progress_ ABSL_GUARDED_BY(lock_) = 0;
  bool others_progressed_ ABSL_GUARDED_BY(lock_) = false;
  int others_in_collectives_ ABSL_GUARDED_BY(lock_) = 0;

  std::atomic<bool> tracing_ = false;
  Mutex trace_mutex_;
  std::vector<Span> spans_ ABSL_GUARDED_BY(trace_mutex_);
};

// Marks what its thread does while it lives. Its beginning and its end are progress. `name` and
// `detail`, such as a hook's method, must outlive it.
class ActivityScope {
 public:
  ActivityScope(ActivityTracker& tracker, Activity kind, absl::string_view name,
                absl::string_view detail = {})
      : ActivityScope(&tracker, kind, name, detail) {}
  // For code that has no job: it joins the scope that its thread is in, and else does nothing.
  ActivityScope(Activity kind, absl::string_view name);
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;
  ~ActivityScope();

  // Progress in the scope that the calling thread is in, if any, such as a chunk of I/O.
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
