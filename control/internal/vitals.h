#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "control/internal/heartbeat.h"
#include "control/internal/job_settings.h"
#include "core/internal/activity.h"
#include "core/internal/mutex.h"

namespace convoy {

// What a rank tells the job's arbiter about itself, and what it has been asked to do. Thread-safe.
class Vitals {
 public:
  explicit Vitals(JobSettings settings = {})
      : settings_(std::move(settings)), status_dir_(settings_.run_dir) {}

  const std::shared_ptr<ActivityTracker>& activity() const { return activity_; }

  JobSettings settings() const;
  void set_hang_timeout(absl::Duration timeout);
  void set_startup_timeout(absl::Duration timeout);

  // A job without a launcher keeps its status in the first run directory that it is given. If that
  // is a Saver's, the status moves on with the next Saver or session that comes when it is gone.
  struct StatusDirs {
    // Since the last call, each with how its run stood.
    std::vector<std::pair<std::filesystem::path, Heartbeat>> left;
    std::filesystem::path current;  // May be empty.
  };
  // For a Saver, which holds the result while it lives.
  std::shared_ptr<void> UseRunDir(const std::filesystem::path& directory);
  void BeginSessionWithoutSaver() { UseRunDir({}); }
  StatusDirs TakeStatusDirs();
  // A number that stays the same while the job uses the current directory without a break. Nothing
  // when its last Saver is gone, so that the program is free to remove it.
  std::optional<int> StatusDirUse() const;

  std::optional<int64_t> step() const;
  void set_step(std::optional<int64_t> step) {
    step_.store(step.value_or(-1), std::memory_order_relaxed);
    checkpoint_is_current_.store(false, std::memory_order_relaxed);
  }
  void set_training(bool training) { training_.store(training, std::memory_order_relaxed); }
  void set_saving(bool saving) { saving_ = saving; }

  // The time that went into steps. A rollback forgets what no checkpoint holds.
  void AddStepTime(std::chrono::nanoseconds time) { step_ns_ += time.count(); }
  std::chrono::nanoseconds step_time() const { return std::chrono::nanoseconds(step_ns_); }
  void MarkSaved(std::chrono::nanoseconds step_time) { saved_step_ns_ = step_time.count(); }
  void RollBack() { step_ns_ = saved_step_ns_.load(); }
  bool HasUnsavedSteps() const { return step_ns_ != saved_step_ns_; }

  // Whether the last session was destroyed in the middle of training, with steps that no checkpoint
  // holds.
  void set_abandoned_steps(bool abandoned) { abandoned_steps_ = abandoned; }
  bool abandoned_steps() const { return abandoned_steps_; }

  // Names the checkpoint that holds, or is about to hold, all steps until the next set_step.
  void SetCurrentCheckpoint(const std::filesystem::path& checkpoint);

  // While a session with hooks is open, its loop is the job's, and a Saver only serves it.
  void BeginMonitoredSession();
  void EndMonitoredSession() { --monitored_sessions_; }
  bool in_monitored_session() const { return monitored_sessions_ > 0; }
  // Whether the program may be making steps that only its next Saver::Save will show. A preemption
  // then waits for that call. Has no effect in a monitored session.
  void set_runs_own_loop(bool runs) { runs_own_loop_ = runs && !in_monitored_session(); }
  // No loop makes steps while a session starts, so a preemption has nothing to wait for.
  void set_starting_session(bool starting) { starting_session_ = starting; }

  // From now on SIGTERM, SIGUSR1 and a first SIGINT ask for preemption, and SIGUSR2 for a save.
  // Signals that the program handles or ignores are left alone.
  void ListenToSignals();
  void AskToPreempt() { preempting_ = true; }
  void AskToSave() { save_asked_ = true; }
  // Whether the job is to save and stop.
  bool preempting() const;
  // The same, for a caller that will then stop the job. A job that has had no such caller, and runs
  // no loop of its own, is ended instead.
  bool CheckPreemption();
  bool TakeSaveRequest();

  Heartbeat MakeHeartbeat() const;

 private:
  const std::shared_ptr<ActivityTracker> activity_ = std::make_shared<ActivityTracker>();
  std::atomic<int64_t> step_ = -1;
  std::atomic<bool> training_ = false;
  std::atomic<bool> saving_ = false;
  std::atomic<int64_t> step_ns_ = 0;
  std::atomic<int64_t> saved_step_ns_ = 0;
  std::atomic<bool> hears_signals_ = false;
  std::atomic<bool> preempting_ = false;
  std::atomic<bool> heeds_preemption_ = false;
  std::atomic<bool> save_asked_ = false;
  std::atomic<int> monitored_sessions_ = 0;
  std::atomic<bool> starting_session_ = false;
  std::atomic<bool> runs_own_loop_ = false;
  std::atomic<bool> abandoned_steps_ = false;
  std::atomic<bool> checkpoint_is_current_ = false;

  mutable Mutex mutex_;
  JobSettings settings_ ABSL_GUARDED_BY(mutex_);
  std::string checkpoint_ ABSL_GUARDED_BY(mutex_);
  std::filesystem::path status_dir_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::weak_ptr<void>> status_dir_user_
      ABSL_GUARDED_BY(mutex_);  // None if it is the whole job's.
  int status_dir_uses_ ABSL_GUARDED_BY(mutex_) = 0;
  decltype(StatusDirs::left) status_dirs_left_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace convoy
