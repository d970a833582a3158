// The record of a run's rollbacks, kept in rollbacks.txt in the run directory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "convoy/session_manager/scaffold.h"
#include "core/internal/file_system.h"

namespace convoy {

// Remembers the rollbacks so far, and tells each step how many batches to skip because of them. It
// is stored outside the checkpoints, because a rollback returns to an earlier one. The file has a
// line for each rollback: its steps ("6" or "5-6"), a space, and the cause.
class RollbackJournal final : public StepListener {
 public:
  // A range of steps. The batches that those steps had before the rollback are skipped.
  struct Steps {
    int64_t first = 0;
    int64_t last = 0;  // The step that was found bad.

    int64_t count() const { return last - first + 1; }
    bool operator==(const Steps&) const = default;
  };

  // Every rank calls Load and Add, but only the chief touches the file. Without a call to Load, the
  // journal is kept only in memory.
  absl::Status Load(Job& job, const std::filesystem::path& run_dir);
  // When it returns on any rank, the new entry is durable.
  absl::Status Add(Job& job, Steps steps, const std::string& cause);

  // Returns the steps whose batches to skip: the last `count` up to `bad_step`, or more if the
  // previous rollback appears to have been for the same fault.
  Steps Suspects(int64_t bad_step, int64_t count) const;

  int64_t size() const { return std::ssize(entries_); }
  const std::filesystem::path& path() const { return path_; }

  void StepBegins(Step& step) override;

 private:
  void Apply(Steps steps);

  std::filesystem::path path_;
  std::string text_;
  std::vector<Steps> entries_;
  std::map<int64_t, int64_t> skips_;  // For each step, how many batches to skip before its own.
};

// Reads the rollbacks recorded in a run directory, oldest first. It takes no lock.
absl::StatusOr<std::vector<RollbackJournal::Steps>> ReadRollbacks(
    FileSystem& files, const std::filesystem::path& run_dir);

}  // namespace convoy
