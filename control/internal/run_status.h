// RUN/status.json: where a run stands, what went wrong, and the record of its completion.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "control/internal/heartbeat.h"
#include "control/internal/job_settings.h"
#include "control/internal/status_lock.h"
#include "core/internal/failure.h"

namespace convoy {

struct RunStatus {
  enum class State : uint8_t { kRunning, kFinished, kPreempted, kFailed };
  struct FailedAttempt {
    int attempt = 0;
    Failure verdict;
  };

  State state = State::kRunning;
  int attempts = 0;  // Since the run first started. The rest is about the last of them.
  int ranks = 0;
  int64_t step = 0;
  double steps_per_second = 0;
  absl::Time updated;
  // Over all attempts: with a job or launcher alive; in steps that were not lost; and the part of
  // that which a checkpoint holds.
  absl::Duration wall_time;
  absl::Duration kept_time;
  absl::Duration saved_time;
  std::vector<FailedAttempt> failures;

  // On one line. `checkpoint_step` is not stored, since the folder of checkpoints knows best.
  std::string ToJson(std::optional<std::optional<int64_t>> checkpoint_step = std::nullopt) const;
};

const char* NameOf(RunStatus::State state);
const char* NameOf(Failure::Kind kind);

// NotFound if there is none. A run that nobody holds any more has failed, unless it said otherwise.
absl::StatusOr<RunStatus> ReadRunStatus(const std::filesystem::path& run_dir);

// Fails if an attempt has begun after the one that `settings` are for.
absl::Status CheckAttemptIsCurrent(const JobSettings& settings);

// For a deputy, which does not hold the status: fails the run, if it is running. The verdict
// survives even if the chief wakes up and writes that the run is running.
absl::Status RecordFailureAsDeputy(const std::filesystem::path& run_dir, const Failure& verdict);

// Keeps the status, and holds RUN/status.lock while it lives. A call that cannot replace
// status.json returns the error, and records the status in the lock's reserve, where ReadRunStatus
// finds it. Not thread-safe.
class StatusKeeper {
 public:
  // Makes the directory if need be. Fails if another keeper has it.
  static absl::StatusOr<std::unique_ptr<StatusKeeper>> Open(const std::filesystem::path& run_dir,
                                                            const std::string& job_id = NewJobId());

  // Use Open.
  StatusKeeper(std::filesystem::path run_dir, StatusLock lock, RunStatus earlier);

  const RunStatus& status() const { return status_; }

  // Fails once the run directory has been removed or moved. From then on no call writes at its
  // path.
  absl::Status CheckRunIsOurs() const { return lock_.CheckRunIsOurs(); }

  // After an error the attempt is not counted.
  absl::Status BeginAttempt(int ranks);
  // Cheap: it writes a few times a second, and leaves errors to the other calls.
  void Update(const Heartbeat& chief);
  // The run stays running, for a restart, until End.
  absl::Status AddFailure(const Failure& verdict);
  absl::Status End(RunStatus::State state);

  // The status that Open found, and a way to put it back.
  const RunStatus& earlier() const { return earlier_; }
  absl::Status Revert();

 private:
  void AdvanceClock();
  absl::Status Write(bool durable);
  absl::Status Store(bool durable);

  const std::filesystem::path run_dir_;
  StatusLock lock_;
  bool reserve_is_empty_ = false;
  const RunStatus earlier_;
  RunStatus status_;
  absl::Duration saved_before_attempt_;
  std::deque<std::pair<absl::Time, int64_t>> recent_steps_;
};

}  // namespace convoy
