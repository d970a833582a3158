// Writes the files of one save into the run directory, and commits them as a checkpoint.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "checkpoint/internal/page_buffer.h"
#include "checkpoint/internal/retention.h"
#include "control/internal/vitals.h"
#include "convoy/session_manager/job.h"
#include "core/internal/failure.h"
#include "state/run_access.h"
#include "state/save_target.h"

namespace convoy {

class DiskTarget final : public SaveTarget {
 public:
  // Only the saving thread may use `run` until the save has ended.
  DiskTarget(Job& job, RunAccess& run, int64_t step, RetentionPolicy retention);

  void Begin() override { vitals_.set_saving(true); }
  void NoteTornCopy() override;
  absl::Status Store(Agreement& ranks, absl::StatusOr<DataFile> data, Manifest& manifest) override;
  void End(const absl::Status& outcome) override;
  absl::Status Describe(const absl::Status& status) const override;

 private:
  absl::Status WriteFile(int rank, const std::function<absl::Status(const DataFile::Sink&)>& fill);
  absl::Status WriteThroughChief(Communicator& ranks, DataFile& data,
                                 const std::vector<int64_t>& sizes);
  absl::Status Receive(Communicator& ranks, int rank, uint64_t size);
  absl::Status Commit(const std::vector<std::string>& records, Manifest& manifest);
  absl::Status AsStorageFailure(const absl::Status& status) const;

  RunAccess& run_;
  const int64_t step_;
  const RetentionPolicy retention_;
  const Location location_;
  Logger& log_;
  Vitals& vitals_;
  // The total time spent in the steps that this checkpoint holds.
  const std::chrono::nanoseconds step_time_;
  int64_t request_;   // The last request for a save that came before the state was copied, or 0.
  PageBuffer inbox_;  // Receives a chunk of another rank's file.
};

}  // namespace convoy
