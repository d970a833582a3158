// Tracks what a rank is doing, for the watchdog, for reports of where its time goes, and for
// traces.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/string_view.h"
#include "convoy/core/clock.h"
#include "core/internal/mutex.h"

namespace convoy {

enum class Activity : uint8_t { kOp, kHook, kInputWait, kCollectiveWait, kSave, kRestore };

// The name of a kCollectiveWait in which the host waits for its own GPU. Such a wait only keeps the
// host from running further ahead, so it does not count as communication.
inline constexpr absl::string_view kWaitForOwnGpu = "the GPU";

// What a rank spends its time on. At any moment it is in exactly one phase.
enum class Phase : uint8_t { kInput, kHostCompute, kGpuCompute, kCommunication, kSaving };
inline constexpr size_t kPhases = 5;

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

  // Sets the clock that times the phases. The training thread must call it before any other thread
  // uses the tracker.
  void set_clock(std::shared_ptr<const Clock> clock);
  // Returns the time that the rank has spent in each phase so far, indexed by Phase. The phase is
  // that of the training thread's innermost wait or save, and otherwise kHostCompute.
  std::array<absl::Duration, kPhases> TimeInPhases();
  // While the GPU has work, it sets the pace, and what the host does meanwhile costs no time. So
  // `phase` overrides the training thread's, until this is called with std::nullopt.
  void SetGpuPhase(std::optional<Phase> phase);

  // A trace has a span for each scope, on any thread, that began and ended between StartTrace and
  // StopTrace. The spans are in the order in which they ended.
  void StartTrace();
  std::vector<Span> StopTrace();

 private:
  friend class ActivityScope;

  // Adds the time since the last call to the current phase.
  void CountTimeUntil(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  std::atomic<uint64_t> progress_ = 0;
  std::atomic<GpuState> gpu_state_ = GpuState::kIdle;
  std::shared_ptr<const Clock> clock_ = MakeSystemClock();

  SpinLock lock_;  // While it is held, the training thread's scopes cannot be destroyed.
  std::thread::id training_thread_ ABSL_GUARDED_BY(lock_) = std::this_thread::get_id();
  const ActivityScope* innermost_ ABSL_GUARDED_BY(lock_) = nullptr;
  uint64_t training_progress_ ABSL_GUARDED_BY(lock_) = 0;
  bool others_progressed_ ABSL_GUARDED_BY(lock_) = false;
  int others_in_collectives_ ABSL_GUARDED_BY(lock_) = 0;
  Phase host_phase_ ABSL_GUARDED_BY(lock_) = Phase::kHostCompute;
  std::optional<Phase> gpu_phase_ ABSL_GUARDED_BY(lock_);
  absl::Time counted_until_ ABSL_GUARDED_BY(lock_) = clock_->Now();
  std::array<absl::Duration, kPhases> time_in_phases_ ABSL_GUARDED_BY(lock_);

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
  void AddToTrace() const;

  ActivityTracker* const tracker_;
  const Activity kind_;
  const absl::string_view name_;
  const absl::string_view detail_;
  const std::optional<Phase> phase_;  // Ops and hooks have none, and so never read the clock.
  Phase outer_phase_ = Phase::kHostCompute;
  const ActivityScope* const outer_on_thread_;
  const ActivityScope* outer_in_tracker_ = nullptr;
  bool on_training_thread_ = false;
  bool traced_ = false;
  ActivityTracker::Time begin_;
};

}  // namespace convoy
