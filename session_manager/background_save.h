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
#include "checkpoint/data_file.h"
#include "checkpoint/manifest.h"
#include "checkpoint/page_buffer.h"
#include "checkpoint/retention.h"
#include "convoy/session_manager/job.h"
#include "core/cancellation.h"
#include "core/errors.h"
#include "session_manager/agreement.h"
#include "session_manager/differing_copies.h"
#include "session_manager/run_access.h"
#include "session_manager/snapshot.h"
#include "session_manager/vitals.h"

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
  absl::Status WriteThroughChief(DataFile& data, const std::vector<std::string>& sizes);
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
  Communicator communicator_;
  const std::shared_ptr<const Cancellation> job_failure_;
  const std::shared_ptr<Cancellation> interrupt_;

  PageBuffer inbox_;  // For a chunk of another rank's file.
  std::atomic<bool> all_ranks_came_ = false;
  Cancellation outcome_;
  std::thread thread_;
};

}  // namespace convoy
