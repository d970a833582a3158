// Saves and restores a scaffold's state, on all ranks together.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "convoy/state/saver_options.h"

namespace convoy {

class Checkpointer;
class Scaffold;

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

  // For the library.
  Checkpointer& checkpointer() const { return *checkpointer_; }

 private:
  const std::unique_ptr<Checkpointer> checkpointer_;
};

}  // namespace convoy
