// Saves and restores a scaffold's state, on all ranks together.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"

namespace convoy {

class Scaffold;

struct SaverOptions {
  // Checkpoints go to run_dir/checkpoints/step-N/. Only the chief has to see it.
  std::filesystem::path run_dir;
  // How many of the newest checkpoints to keep; 0 keeps all.
  int keep_last = 5;
};

// For the thread that runs the session. A method that every rank calls gives all the same outcome.
class Saver {
 public:
  // Touches no file. `scaffold` must outlive the Saver.
  Saver(Scaffold& scaffold, SaverOptions options);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver();  // Calls Wait, and releases the run directory.

  // Whether the run directory has a checkpoint, good or not. Any rank that sees it may ask.
  bool HasCheckpoint() const;

  // Every rank calls it. Restores the newest good checkpoint and returns its step, or nothing if
  // there has never been one. Fails if there are checkpoints and none is good or fits.
  absl::StatusOr<std::optional<int64_t>> Restore();

  // Every rank calls it, with the same step. Waits for the previous save, copies the state in
  // memory, and returns; a thread writes and commits it, even if the job then fails.
  absl::Status Save(int64_t step);

  // The error of a save that has failed in the background, if any. Does not wait, and is cheap.
  absl::Status Poll();

  // Waits until the save in the background, if any, is durable or has failed. Involves no other
  // rank's training thread, so it may be called after the job has failed.
  absl::Status Wait();

  // The step of the checkpoint that was last restored, or last given to Save and has not failed.
  std::optional<int64_t> latest_step() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace convoy
