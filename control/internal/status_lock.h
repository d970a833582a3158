// The file status.lock in the run directory, which says which job the directory belongs to.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "core/internal/descriptor.h"

namespace convoy {

inline constexpr const char* kStatusLockName = "status.lock";

// Holds the lock on a run directory. A path does not identify a run, since the directory can be
// removed and created again by another job. The lock file does: a job keeps it open from start to
// end, and owns the run for as long as the path leads to that same file.
//
// The file's first line is the job's id, which the job's other processes compare with their own.
// The rest is the reserve: preallocated space that can still be written when the disk is full or
// the directory is read-only. Not thread-safe.
class StatusLock {
 public:
  static constexpr size_t kReserveBytes = 4032;

  struct Contents {
    bool held = false;   // Whether a live job holds the lock.
    std::string job_id;  // The id of the job that holds the lock or held it last. It may be empty.
    std::string reserve;
  };
  // Reads the lock file of `run_dir`. Returns empty contents if the file cannot be read.
  static Contents Read(const std::filesystem::path& run_dir);

  // Creates the directory if necessary, and locks it. Fails if another job holds the lock. The text
  // in the reserve is kept.
  static absl::StatusOr<StatusLock> Acquire(const std::filesystem::path& run_dir,
                                            absl::string_view job_id);

  // Returns an error once the directory has been removed, moved or emptied. Costs two calls of
  // stat.
  absl::Status CheckRunIsOurs() const;

  // Replaces the reserve with `text`, which must be shorter than kReserveBytes. Returns whether the
  // write succeeded.
  bool WriteReserve(std::string text, bool durable);

 private:
  StatusLock(std::filesystem::path run_dir, Descriptor file);

  std::filesystem::path run_dir_;
  Descriptor file_;
};

// Returns a new random id for a job.
std::string NewJobId();

// Returns an error if a live job with another id holds the run directory. An empty `job_id` always
// passes.
absl::Status CheckNoOtherJobHolds(const std::filesystem::path& run_dir, absl::string_view job_id);

}  // namespace convoy
