#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "convoy/session_manager/scaffold.h"
#include "core/internal/file_system.h"

namespace convoy {

// The rollbacks so far, and the batches that they leave out. Kept apart from the checkpoints, which
// a rollback goes back in: a line for each, with its steps ("6" or "5-6"), a space and the cause.
class RollbackJournal final : public StepListener {
 public:
  // Steps whose batches, as they were at that time, are left out.
  struct Steps {
    int64_t first = 0;
    int64_t last = 0;  // The one that was bad.

    int64_t count() const { return last - first + 1; }
    bool operator==(const Steps&) const = default;
  };

  // Every rank calls these two; only the chief touches the file. Until Load, it lives in memory.
  absl::Status Load(Job& job, const std::filesystem::path& run_dir);
  // Durable on return, on any rank.
  absl::Status Add(Job& job, Steps steps, const std::string& cause);

  // The last `count` steps up to `bad_step`, or more if the last rollback was for the same fault.
  Steps Suspects(int64_t bad_step, int64_t count) const;

  int64_t size() const { return std::ssize(entries_); }
  const std::filesystem::path& path() const { return path_; }

  void StepBegins(Step& step) override;

 private:
  void Apply(Steps steps);

  std::filesystem::path path_;
  std::string text_;
  std::vector<Steps> entries_;
  std::map<int64_t, int64_t> skips_;  // By step, the batches to pass over before its own.
};

// The rollbacks that a run directory has recorded, oldest first. It takes no lock.
absl::StatusOr<std::vector<RollbackJournal::Steps>> ReadRollbacks(
    FileSystem& files, const std::filesystem::path& run_dir);

}  // namespace convoy
