// Writes a snapshot to disk and commits it as a checkpoint, on a background thread on every rank.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "checkpoint/internal/data_file.h"
#include "checkpoint/internal/manifest.h"
#include "checkpoint/internal/page_buffer.h"
#include "checkpoint/internal/retention.h"
#include "collectives/internal/agreement.h"
#include "convoy/session_manager/job.h"
#include "core/internal/cancellation.h"
#include "core/internal/failure.h"
#include "job/internal/job_services.h"
#include "state/differing_copies.h"
#include "state/run_access.h"
#include "state/snapshot.h"

namespace convoy {

// Returns whether a save failed because of the storage, such as a full disk, and not because of
// what the states wrote. A later save may then succeed.
bool IsStorageFailure(const absl::Status& outcome);

class BackgroundSave {
 public:
  // Begins the snapshot's loan, and starts the thread. Every rank must construct one. `manifest`
  // must be complete except for its files and tensors. Only the thread may use `run`, `copies` and
  // the snapshot's buffer until Wait has returned.
  BackgroundSave(Job& job, RunAccess& run, Snapshot snapshot, Manifest manifest,
                 const RetentionPolicy& retention, DifferingCopies& copies);
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;
  ~BackgroundSave();

  // Returns the outcome, which is the same on all ranks, or OK if the save is still running.
  absl::Status Poll() const { return outcome_.reason(); }

  // Waits for the save to end, and returns its outcome. If the job has failed, it waits only a
  // limited time for the other ranks.
  absl::Status Wait();

  // Whether the save has failed only because the program wrote to a watched tensor unannounced. A
  // save that borrows no watched tensors can then succeed. It is the same on all ranks.
  bool was_torn() const { return was_torn_; }

 private:
  void Run();
  void EndLoan() const;
  absl::Status AwaitCopies();
  absl::Status CopyLentOnesThatDiffer(Agreement& ranks);
  absl::Status CheckNotTorn(Agreement& ranks);
  absl::Status Save(Agreement& ranks);
  absl::Status WriteFile(int rank, const std::function<absl::Status(const DataFile::Sink&)>& fill);
  absl::Status WriteThroughChief(DataFile& data, const std::vector<int64_t>& sizes);
  absl::Status Receive(int rank, uint64_t size);
  absl::Status Commit(const std::vector<std::string>& records);
  absl::Status AsStorageFailure(const absl::Status& status) const;
  absl::Status Describe(const absl::Status& status) const;

  RunAccess& run_;
  Snapshot snapshot_;
  DifferingCopies& copies_;
  Manifest manifest_;
  const RetentionPolicy retention_;
  const Location location_;
  const bool has_gpu_;
  Logger& log_;
  Vitals& vitals_;
  // The total time spent in the steps that this checkpoint holds.
  const std::chrono::nanoseconds step_time_;
  JobServices::Background background_;
  Communicator& communicator_ = background_.communicator;
  const std::shared_ptr<const Cancellation> job_failure_;

  PageBuffer inbox_;  // Receives a chunk of another rank's file.
  std::atomic<bool> all_ranks_came_ = false;
  std::atomic<bool> was_torn_ = false;
  Cancellation outcome_;
  std::thread thread_;
};

}  // namespace convoy
