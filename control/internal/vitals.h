// The state that a rank's training code shares with its side of the control channel.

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

// Holds what one rank reports in its heartbeats, and the requests to save or to stop that it has
// received. Thread-safe.
class Vitals {
 public:
  explicit Vitals(JobSettings settings = {})
      : settings_(std::move(settings)), status_dir_(settings_.run_dir) {}

  const std::shared_ptr<ActivityTracker>& activity() const { return activity_; }

  JobSettings settings() const;
  void set_hang_timeout(absl::Duration timeout);
  void set_startup_timeout(absl::Duration timeout);

  // A job without a launcher keeps status.json in the first run directory that it is given. If that
  // directory came from a Saver, then after the Saver is destroyed the status moves to the
  // directory of the next Saver or session.
  struct StatusDirs {
    // The directories that the job has left since the last call of TakeStatusDirs, each with the
    // rank's state at that moment.
    std::vector<std::pair<std::filesystem::path, Heartbeat>> left;
    std::filesystem::path current;  // The directory that holds the status now. It may be empty.
  };
  // Offers a Saver's directory as the place for the status. The Saver holds the result for as long
  // as it lives.
  std::shared_ptr<void> UseRunDir(const std::filesystem::path& directory);
  void BeginSessionWithoutSaver() { UseRunDir({}); }
  StatusDirs TakeStatusDirs();
  // Returns a number that stays the same while the job uses the current directory without a break.
  // Returns nullopt once the directory's last Saver is gone, when the program is free to remove it.
  std::optional<int> StatusDirUse() const;

  std::optional<int64_t> step() const;
  void set_step(std::optional<int64_t> step) {
    if (step) NoteStep(*step);
    step_.store(step.value_or(-1), std::memory_order_relaxed);
    checkpoint_is_current_.store(false, std::memory_order_relaxed);
  }
  // Records that a restart could resume from `step`, which the launcher counts as progress. The
  // launcher sees committed checkpoints by itself.
  void MarkResumable(int64_t step) { resumable_step_ = step; }
  void set_training(bool training) { training_.store(training, std::memory_order_relaxed); }
  void set_saving(bool saving) { saving_ = saving; }

  // These methods track the time spent in steps, and how much of it a checkpoint holds. RollBack
  // discards the time of the steps that were not saved.
  void AddStepTime(std::chrono::nanoseconds time) { step_ns_ += time.count(); }
  std::chrono::nanoseconds step_time() const { return std::chrono::nanoseconds(step_ns_); }
  void MarkSaved(std::chrono::nanoseconds step_time) { saved_step_ns_ = step_time.count(); }
  void RollBack();
  bool HasUnsavedSteps() const { return step_ns_ != saved_step_ns_; }

  // Records the folder of checkpoints that a Saver has opened, and the token of its lock. The Saver
  // holds the result for as long as it lives.
  std::shared_ptr<void> SetCheckpointsFolder(const std::filesystem::path& folder,
                                             const std::string& token);

  // Names the checkpoint that holds, or is about to hold, all steps until the next set_step.
  void SetCurrentCheckpoint(const std::filesystem::path& checkpoint);

  // Marks that a session with hooks is open. Its loop is then the job's training loop, and a Saver
  // does not count as running a loop of its own. `saves` says whether a hook takes checkpoints.
  void BeginMonitoredSession(bool saves);
  void EndMonitoredSession(bool saves);
  bool in_monitored_session() const { return monitored_sessions_ > 0; }
  // Records whether the program may be running steps that convoy will learn of only at the next
  // Saver::Save. A preemption then waits for that call. Has no effect in a monitored session.
  void set_runs_own_loop(bool runs) { runs_own_loop_ = runs && !in_monitored_session(); }
  // Records whether a session is starting. No loop runs steps during that time, so a preemption
  // need not wait for one.
  void set_starting_session(bool starting) { starting_session_ = starting; }

  // Installs signal handlers. SIGTERM, SIGUSR1 and the first SIGINT then request preemption, and
  // SIGUSR2 requests a save. Signals that the program already handles or ignores are left alone.
  void ListenToSignals();
  void AskToPreempt() { preempting_ = true; }
  // Records whether the only reason for a stop is that the launcher wants to go on with more ranks.
  void set_resizing(bool resizing) { resizing_ = resizing; }
  bool only_resizing() const { return resizing_ && !signalled(); }
  // Returns the line that the chief logs when the ranks have saved `step` and stopped.
  std::string DescribeStop(int64_t step) const;
  void AskToSave() { save_asked_ = true; }
  // Asks for a save whose outcome somebody waits for. A save reads save_request() before it copies
  // the state, and passes that number to AnswerSave when it has ended.
  void RequestSave(int64_t number);
  int64_t save_request() const { return save_request_; }
  void AnswerSave(const SaveAnswer& answer);
  // Whether the job has been asked to save and stop.
  bool preempting() const;
  // Returns preempting(), and records that the caller will stop the job when the result is true. If
  // nothing has called this and the program runs no loop of its own, the arbiter ends a preempted
  // job instead of waiting for it.
  bool CheckPreemption();
  bool TakeSaveRequest();

  // Reads the process's memory from the system. It is not for the training thread.
  void MeasureMemory();
  void set_gpu_bytes(int64_t bytes) { gpu_bytes_ = bytes; }

  Heartbeat MakeHeartbeat() const;

 private:
  void NoteStep(int64_t step);
  bool signalled() const;

  const std::shared_ptr<ActivityTracker> activity_ = std::make_shared<ActivityTracker>();
  std::atomic<int64_t> step_ = -1;
  // Whether the next step that is set shows where training goes on, after a start or a recovery.
  std::atomic<bool> resuming_ = true;
  std::atomic<int64_t> last_step_ = -1;  // Unlike `step_`, it outlasts a recovery.
  std::atomic<int64_t> resumed_step_ = -1;
  std::atomic<int64_t> resumable_step_ = -1;
  std::atomic<int64_t> undone_steps_ = 0;
  std::atomic<bool> training_ = false;
  std::atomic<bool> saving_ = false;
  std::atomic<int64_t> step_ns_ = 0;
  std::atomic<int64_t> saved_step_ns_ = 0;
  std::atomic<bool> hears_signals_ = false;
  std::atomic<bool> preempting_ = false;
  std::atomic<bool> resizing_ = false;
  std::atomic<bool> heeds_preemption_ = false;
  std::atomic<bool> save_asked_ = false;
  std::atomic<int64_t> save_request_ = 0;
  std::atomic<int64_t> resident_bytes_ = -1;
  std::atomic<int64_t> gpu_bytes_ = -1;
  std::atomic<int> monitored_sessions_ = 0;
  std::atomic<int> saving_sessions_ = 0;
  std::atomic<bool> starting_session_ = false;
  std::atomic<bool> runs_own_loop_ = false;
  std::atomic<bool> checkpoint_is_current_ = false;

  mutable Mutex mutex_;
  JobSettings settings_ ABSL_GUARDED_BY(mutex_);
  std::weak_ptr<void> savers_ ABSL_GUARDED_BY(mutex_);
  SaveAnswer save_answer_ ABSL_GUARDED_BY(mutex_);
  std::string checkpoint_ ABSL_GUARDED_BY(mutex_);
  std::string checkpoints_folder_ ABSL_GUARDED_BY(mutex_);
  std::string checkpoints_token_ ABSL_GUARDED_BY(mutex_);
  std::filesystem::path status_dir_ ABSL_GUARDED_BY(mutex_);
  // Tracks the Savers that use `status_dir_`. It is unset if the directory is the whole job's.
  std::optional<std::weak_ptr<void>> status_dir_user_ ABSL_GUARDED_BY(mutex_);
  int status_dir_uses_ ABSL_GUARDED_BY(mutex_) = 0;
  decltype(StatusDirs::left) status_dirs_left_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace convoy
