#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

// The steps that were rolled back, each of which then skips a batch. Kept apart from the
// checkpoints, which a rollback goes back in: a line for each, with the step, a space and the
// cause.
class RollbackJournal final : public StepListener {
 public:
  // Without a run directory it lives in memory.
  explicit RollbackJournal(const std::filesystem::path& run_dir)
      : path_(run_dir.empty() ? "" : run_dir / "rollbacks.txt") {}

  // Every rank calls these two; only the chief touches the file.
  absl::Status Load(Job& job);
  // Durable on return, on any rank.
  absl::Status Add(Job& job, int64_t step, const std::string& cause);

  int64_t size() const { return std::ssize(steps_); }
  const std::filesystem::path& path() const { return path_; }

  void StepBegins(Step& step) override;

 private:
  const std::filesystem::path path_;
  std::string text_;
  std::vector<int64_t> steps_;
};

}  // namespace convoy
