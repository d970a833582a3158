// Saves a job's states in a run directory, and restores them. This is the implementation of Saver,
// and convoy/session_manager/saver.h documents the methods that the two share.
//
// To follow a save, read state/checkpointer.cc, which takes a Snapshot on the training thread and
// hands it to a BackgroundSave. To follow a restore, read state/resume.cc.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "convoy/session_manager/job.h"
#include "convoy/state/saver_options.h"
#include "state/internal/state_list.h"

namespace convoy {

// Each rank has its own. Only the thread that runs the session may use it.
class Checkpointer {
 public:
  // Does no I/O. `job` and `list` must outlive the result.
  static std::unique_ptr<Checkpointer> Create(Job& job, const StateList& list,
                                              SaverOptions options);
  virtual ~Checkpointer() = default;

  virtual const std::filesystem::path& run_dir() const = 0;
  virtual bool HasCheckpoint() const = 0;
  virtual absl::StatusOr<std::optional<int64_t>> Restore() = 0;
  virtual absl::Status Save(int64_t step, std::optional<double> metric) = 0;
  virtual bool SaveRequested() = 0;
  virtual absl::Status Poll() = 0;
  virtual absl::Status Wait() = 0;
  virtual std::optional<int64_t> latest_step() const = 0;

  // Every rank calls it. Renames the checkpoints after `step` to rolled-back-step-N, so that the
  // next Restore goes back further, but always leaves the oldest. Returns the step of the newest
  // checkpoint that is left.
  virtual absl::StatusOr<std::optional<int64_t>> SetAsideAfter(int64_t step) = 0;

  // Holds the copy of the initial state until the first save, which frees it to make room.
  virtual void KeepUntilFirstSave(std::shared_ptr<void> initial_state) = 0;
};

}  // namespace convoy
