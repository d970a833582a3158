// RUN/status.lock: which job a run directory belongs to.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "core/internal/descriptor.h"

namespace convoy {

// A path does not identify a run, since its directory can be removed and made again by another job.
// The lock's file does: a job keeps it open from start to end, and the run is that job's for as
// long as the path leads to that very file. The file's first line is the job's id, for the job's
// other processes to compare. The rest is a reserve of space, which can still be written when the
// disk is full or the directory is read-only. Not thread-safe.
class StatusLock {
 public:
  static constexpr size_t kReserveBytes = 4032;

  struct Contents {
    bool held = false;   // By a job that is alive.
    std::string job_id;  // Of the job that holds it, or that held it last. May be empty.
    std::string reserve;
  };
  // Everything is empty if the file cannot be read.
  static Contents Read(const std::filesystem::path& run_dir);

  // Makes the directory if need be, and fails if another job holds it. Keeps what is in the
  // reserve.
  static absl::StatusOr<StatusLock> Acquire(const std::filesystem::path& run_dir,
                                            absl::string_view job_id);

  // Fails once the directory has been removed, moved or emptied. Costs two calls of stat.
  absl::Status CheckRunIsOurs() const;

  // Replaces the reserve's text with one of less than kReserveBytes. Returns whether it could.
  bool WriteReserve(std::string text, bool durable);

 private:
  StatusLock(std::filesystem::path run_dir, Descriptor file);

  std::filesystem::path run_dir_;
  Descriptor file_;
};

// A random id for a job.
std::string NewJobId();

// Fails if a live job with another id holds the run directory. A job without an id passes.
absl::Status CheckNoOtherJobHolds(const std::filesystem::path& run_dir, absl::string_view job_id);

}  // namespace convoy
