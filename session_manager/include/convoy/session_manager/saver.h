// Saves and restores a scaffold's state, on all ranks together.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/core/every.h"

namespace convoy {

class Scaffold;

struct SaverOptions {
  // Checkpoints go to run_dir/checkpoints/step-N/. Only the chief has to see it.
  std::filesystem::path run_dir;

  // After each save, the checkpoints that none of these rules keeps are deleted.
  // How many of the highest steps to keep; 0 keeps all.
  int keep_last = 5;
  // The first checkpoint at or after each multiple. Time is the clock's, since the run first
  // started.
  Every keep_every;
  // How many of those with the best metric to keep.
  int keep_best = 0;
  bool higher_is_better = false;
  // Saved with each metric. Those that were saved under another name are not compared.
  std::string metric_name;

  // How many saves in a row may fail for a fault of the storage, such as a full disk, with only a
  // warning from Save and Poll. Wait reports every failure.
  int tolerated_failures = 0;
};

// For the thread that runs the session. A method that every rank calls gives all the same outcome.
// The first Restore or Save locks the run directory, and fails if another job holds it.
class Saver {
 public:
  // Touches no file. `scaffold` must outlive the Saver.
  Saver(Scaffold& scaffold, SaverOptions options);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  // Calls Wait, and releases the run directory. An error that no call has returned fails the job.
  // Job::Finish waits in the same way for a Saver that is still alive.
  ~Saver();

  const std::filesystem::path& run_dir() const;

  // Whether the run directory has a checkpoint, good or not. Any rank that sees it may ask.
  bool HasCheckpoint() const;

  // Every rank calls it. Restores the newest good checkpoint and returns its step, or nothing if
  // there has never been one. Fails if there are checkpoints and none is good or fits. Every byte
  // is checked before any State is called; damaged checkpoints are named and set aside.
  absl::StatusOr<std::optional<int64_t>> Restore();

  // Every rank calls it, with the same step. Waits for the previous save, copies the state in
  // memory, and returns; a thread writes and commits it, even if the job then fails. Does nothing
  // if that step is latest_step(). The chief's `metric` is for SaverOptions::keep_best.
  //
  // In a loop that has no session with hooks, a preemption waits for the next Save. That call waits
  // until its checkpoint is durable, and returns Preempted(): return it from the program.
  absl::Status Save(int64_t step, std::optional<double> metric = std::nullopt);

  // For a loop that has no session with hooks. Every rank calls it, after each step, and it costs
  // one small collective. Returns whether to call Save now, because a signal or a time limit asks
  // for a checkpoint. It is also true once the job has failed, and Save then returns the error.
  bool SaveRequested();

  // The error of a save that has failed in the background, if any. Does not wait, and is cheap.
  // Ranks may learn of it at different calls. The next Save, Restore or Wait returns it too.
  absl::Status Poll();

  // Waits until the save in the background, if any, is durable or has failed. Involves no other
  // rank's training thread, so it may be called after the job has failed.
  absl::Status Wait();

  // The step of the checkpoint that was last restored, or last given to Save. A failed save is
  // taken back by the next Save, Restore or Wait, so that ranks which make the same calls agree on
  // it.
  std::optional<int64_t> latest_step() const;

 private:
  friend class SessionManager;
  friend absl::StatusOr<std::optional<int64_t>> SetAsideAfter(Saver& saver, int64_t step);
  void KeepUntilFirstSave(std::shared_ptr<void> initial_state);

  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace convoy
