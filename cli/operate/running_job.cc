#include "cli/operate/running_job.h"

#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "checkpoint/internal/run_directory.h"
#include "cli/sources.h"
#include "core/internal/posix.h"
#include "core/internal/this_host.h"

namespace convoy {
namespace {

// A live job writes its status at least once a second.
constexpr absl::Duration kTimeForNextStatus = absl::Seconds(2);
constexpr absl::Duration kMostClockSkew = absl::Minutes(10);

bool IsRunning(const absl::StatusOr<RunStatus>& status) {
  return status.ok() && status->state == RunStatus::State::kRunning;
}

bool IsWrittenFromElsewhere(const std::filesystem::path& run_dir) {
  const absl::StatusOr<RunStatus> first = ReadRecordedStatus(run_dir);
  if (!IsRunning(first) || first->host.empty() || first->host == HostName() ||
      absl::Now() - first->updated > kMostClockSkew) {
    return false;
  }
  for (const absl::Time end = absl::Now() + kTimeForNextStatus; absl::Now() < end;) {
    absl::SleepFor(absl::Milliseconds(50));
    const absl::StatusOr<RunStatus> next = ReadRecordedStatus(run_dir);
    if (next.ok() && next->updated != first->updated) return IsRunning(next);
  }
  return false;
}

}  // namespace

absl::Status CheckIsRun(const std::filesystem::path& run_dir) {
  std::error_code error;
  for (const std::filesystem::path& sign :
       {run_dir / "status.json", run_dir / kStatusLockName, RunPaths(run_dir).checkpoints()}) {
    if (std::filesystem::exists(sign, error)) return absl::OkStatus();
    if (error) return SystemError("read", run_dir, error.value());
  }
  return absl::NotFoundError(
      absl::StrCat("No job has run in ", run_dir.string(),
                   ": it has no status.json and no checkpoints. Name a run directory."));
}

std::optional<std::string> FindRunningJob(const std::filesystem::path& run_dir) {
  if (const StatusLock::Contents lock = StatusLock::Read(run_dir); lock.held) return lock.job_id;
  if (IsWrittenFromElsewhere(run_dir)) return StatusLock::Read(run_dir).job_id;
  return std::nullopt;
}

absl::StatusOr<RunStatus> CurrentStatus(const std::filesystem::path& run_dir) {
  return FindRunningJob(run_dir) ? ReadRecordedStatus(run_dir) : ReadRunStatus(run_dir);
}

std::optional<int64_t> NewestCheckpoint(const std::filesystem::path& run_dir) {
  const auto checkpoints = RunCheckpoints(run_dir);
  return checkpoints.empty() ? std::nullopt : std::optional(checkpoints.rbegin()->first);
}

absl::StatusOr<std::filesystem::path> FindCheckpoint(const std::filesystem::path& run_dir,
                                                     int64_t step) {
  constexpr size_t kMostNamed = 20;
  const auto checkpoints = RunCheckpoints(run_dir);
  if (const auto found = checkpoints.find(step); found != checkpoints.end()) return found->second;
  std::vector<int64_t> steps;
  steps.reserve(checkpoints.size());
  for (const auto& [other, path] : checkpoints) steps.push_back(other);
  std::string remedy = absl::StrCat("It has the steps ", absl::StrJoin(steps, ", "), ".");
  if (steps.empty()) remedy = "It has none at all.";
  if (steps.size() > kMostNamed) remedy = "`convoy checkpoints` lists those that it has.";
  return absl::NotFoundError(
      absl::StrCat(run_dir.string(), " has no checkpoint of step ", step, ". ", remedy));
}

}  // namespace convoy
