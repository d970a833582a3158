// Saves and restores a scaffold's state, on all ranks together.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "convoy/state/saver_options.h"

namespace convoy {

struct BeforeSave;
class Checkpointer;
class Scaffold;

// Writes and restores checkpoints of a scaffold's state, with or without a session. Train and
// MonitoredTrainingSession create one for you.
//
// Use it only on the thread that runs the session. A method that every rank calls gives every rank
// the same result. The first Restore or Save locks the run directory, and fails if another job
// holds the lock.
class Saver {
 public:
  // Creates a Saver for the state of `scaffold`, which must outlive it. No file is touched yet.
  Saver(Scaffold& scaffold, SaverOptions options);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  // Calls Wait, waits for the uploads to SaverOptions::mirror, and releases the run directory. An
  // error that no call has returned fails the job. Job::Finish waits in the same way for a Saver
  // that is still alive.
  ~Saver();

  const std::filesystem::path& run_dir() const;

  // Whether the run directory has a checkpoint, damaged or not. Any rank with access to the
  // directory may call it alone.
  bool HasCheckpoint() const;

  // Restores the newest undamaged checkpoint and returns its step, or std::nullopt if the run has
  // never saved one. Every rank calls it. Fails if all checkpoints are damaged, or if the
  // checkpoint does not match the scaffold's state. Every checksum is verified before any State is
  // restored, and damaged checkpoints are logged and set aside.
  absl::StatusOr<std::optional<int64_t>> Restore();

  // Saves a checkpoint asynchronously. Every rank calls it, with the same step. It waits for the
  // previous save, copies the state that is not lent (see WriteOptions::lend), and returns. A
  // background thread copies the rest, and writes and commits the copy, even if the job then fails.
  // It does nothing if `step` is latest_step().
  // SaverOptions::keep_best compares checkpoints by the chief's `metric`.
  //
  // In a loop without a monitored session, a preemption takes effect at the next Save. That call
  // waits until its checkpoint is durable and returns Preempted(), which the program should return.
  absl::Status Save(int64_t step, std::optional<double> metric = std::nullopt);

  // Whether to call Save now, because a signal or a time limit asks for a checkpoint. It is meant
  // for a loop without a monitored session, where every rank calls it after each step, at the cost
  // of one small collective. It is also true once the job has failed; Save then returns the error.
  bool SaveRequested();

  // Returns the error of a background save that has failed, if any. It is cheap, and does not wait.
  // Ranks may see the error in different calls. The next Save, Restore or Wait returns it too.
  absl::Status Poll();

  // Waits until the background save, if any, is durable or has failed. It needs no other rank's
  // training thread, so it may be called after the job has failed.
  absl::Status Wait();

  // The step of the checkpoint that was last restored or passed to Save. A failed save stops
  // counting only at the next Save, Restore or Wait, so ranks that make the same calls see the same
  // value.
  std::optional<int64_t> latest_step() const;

  // For the library.
  Checkpointer& checkpointer() const { return *checkpointer_; }

 private:
  const std::unique_ptr<Checkpointer> checkpointer_;
  const std::shared_ptr<const BeforeSave> before_save_;
};

}  // namespace convoy
