// Changing the checkpoints of a run directory so that no crash or power cut loses one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "checkpoint/internal/manifest.h"
#include "checkpoint/internal/retention.h"
#include "convoy/core/clock.h"
#include "core/internal/descriptor.h"
#include "core/internal/file_system.h"

namespace convoy {

// The N of "step-N".
std::optional<int64_t> ParseStep(absl::string_view name);

// Where things lie in a run directory. Ranks may reach it by different paths.
class RunPaths {
 public:
  using Path = std::filesystem::path;

  explicit RunPaths(Path root) : root_(std::move(root)) {}

  const Path& root() const { return root_; }
  Path lock() const { return root_ / "checkpoints.lock"; }
  Path checkpoints() const { return root_ / "checkpoints"; }
  Path rollbacks() const { return root_ / "rollbacks.txt"; }
  Path Committed(int64_t step) const;

  // The lock's token keeps a leftover rank of an earlier job out of this job's files.
  Path Staging(int64_t step, absl::string_view token) const;

 private:
  Path root_;
};

// Whether `paths` lead to the very directory whose lock has `token`, and not to a namesake or copy.
bool SeesLock(FileSystem& files, const RunPaths& paths, absl::string_view token);

// One of the attempts that a launcher makes. It has given up on those with lower numbers.
struct LaunchAttempt {
  int number = 0;                    // 0 without a launcher.
  std::filesystem::path counted_in;  // The launcher's run directory.
};

// A run directory, locked for as long as this object lives. Not thread-safe.
class RunDirectory {
 public:
  using Path = std::filesystem::path;

  // Makes the directory if need be, locks it, and clears up after a job that was killed, or after a
  // run whose checkpoints are all gone. Gives a holder a few seconds to finish dying, then fails
  // and names it. An earlier attempt, which may be frozen out of anyone's reach, loses the lock at
  // once. `files` must outlive the result.
  static absl::StatusOr<std::unique_ptr<RunDirectory>> Open(FileSystem& files, Clock& clock,
                                                            const Path& root,
                                                            absl::string_view host,
                                                            const LaunchAttempt& attempt = {});

  // Use Open.
  RunDirectory(FileSystem& files, RunPaths paths, std::string token,
               std::unique_ptr<FileLock> lock);

  const RunPaths& paths() const { return paths_; }
  const std::string& token() const { return token_; }

  // Fails with NotFound if the folder of checkpoints that Open found has been removed or moved. A
  // folder that has taken its path is another run's, and no call here changes that one.
  absl::Status CheckIsInPlace() const;

  // When the first job in this directory started, going by its checkpoints; else `now`.
  absl::Time RunStart(absl::Time now);

  // Makes the empty folder paths().Staging(step, token()).
  absl::Status Stage(int64_t step);

  // Adds the manifest to the staged files, which are synced already, and makes them the checkpoint
  // of its step, in place of any other. OK means durable; after an error the step is as it was.
  absl::Status Commit(const Manifest& manifest);

  // Removes what was staged and not committed.
  absl::Status Discard(int64_t step);

  // Renames a checkpoint so that it is no longer listed, and returns where it is now.
  absl::StatusOr<Path> SetAside(int64_t step, absl::string_view prefix = "damaged-");
  // Does so to those after `step`, newest first, except the oldest. Returns the newest that is
  // left.
  absl::StatusOr<std::optional<int64_t>> SetAsideAfter(int64_t step);

  // Deletes the checkpoints that `policy` does not keep. Spares one whose manifest cannot be read,
  // that holds anyone else's files, or that is a link.
  absl::Status Trim(const RetentionPolicy& policy, int64_t just_saved);

 private:
  absl::Status ClearUp();
  absl::Status ForgetEarlierRun();
  absl::Status Publish(int64_t step);
  absl::Status Delete(const Path& folder, int64_t step);
  absl::Status RemoveFolder(const Path& folder);
  bool IsOnlyOurs(const Path& folder);
  std::optional<CheckpointSummary> Summary(int64_t step);

  FileSystem& files_;
  const RunPaths paths_;
  const std::string token_;
  const std::unique_ptr<FileLock> lock_;
  const Descriptor folder_;  // The folder of checkpoints, kept open to tell it from a namesake.
  std::map<int64_t, CheckpointSummary> summaries_;  // So that a manifest is read only once.
};

}  // namespace convoy
