// One save, from the snapshot to the commit, on a thread of its own on every rank.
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

// Whether a save failed for a reason that may pass, and not because of what the states wrote.
bool IsStorageFailure(const absl::Status& outcome);

class BackgroundSave {
 public:
  // Every rank makes one. `manifest` lacks only its files and tensors. `run`, `copies` and
  // the snapshot's buffer belong to the thread until Wait has returned.
  BackgroundSave(Job& job, RunAccess& run, Snapshot snapshot, Manifest manifest,
                 const RetentionPolicy& retention, DifferingCopies& copies);
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;
  ~BackgroundSave();

  // The outcome, which is the same on all ranks; OK while there is none yet.
  absl::Status Poll() const { return outcome_.reason(); }

  // Returns the outcome. Once the job has failed, gives up on ranks that do not take part.
  absl::Status Wait();

 private:
  void Run();
  absl::Status AwaitCopies() const;
  absl::Status Save(Agreement& ranks);
  absl::Status WriteFile(int rank, const std::function<absl::Status(const DataFile::Sink&)>& fill);
  absl::Status WriteThroughChief(DataFile& data, const std::vector<int64_t>& sizes);
  absl::Status Receive(int rank, uint64_t size);
  absl::Status Commit(const std::vector<std::string>& records);
  absl::Status AsStorageFailure(const absl::Status& status) const;
  absl::Status Describe(const absl::Status& status) const;

  RunAccess& run_;
  const Snapshot snapshot_;
  DifferingCopies& copies_;
  Manifest manifest_;
  const RetentionPolicy retention_;
  const Location location_;
  Logger& log_;
  Vitals& vitals_;
  const std::chrono::nanoseconds step_time_;  // That this checkpoint makes safe.
  JobServices::Background background_;
  Communicator& communicator_ = background_.communicator;
  const std::shared_ptr<const Cancellation> job_failure_;

  PageBuffer inbox_;  // For a chunk of another rank's file.
  std::atomic<bool> all_ranks_came_ = false;
  Cancellation outcome_;
  std::thread thread_;
};

}  // namespace convoy
