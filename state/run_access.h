// The run directory, as all ranks of a job have opened it together.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "checkpoint/internal/run_directory.h"
#include "convoy/session_manager/job.h"
#include "core/internal/file_system.h"

namespace convoy {

struct RunAccess {
  // Touches no file.
  RunAccess(Job& job, std::filesystem::path run_dir);

  // Every rank calls it. The chief takes the lock unless it has it, and the ranks find out whether
  // all see the directory. A failure of the job may cut it short on some ranks only: then call it
  // again.
  absl::Status Open(Job& job);

  FileSystem& files;
  RunPaths paths;
  std::string token;
  bool shared = false;  // Whether every rank reads and writes files. If not, only the chief does.
  std::shared_ptr<void> use;  // See Vitals::UseRunDir.

  // The chief's alone.
  std::unique_ptr<RunDirectory> directory;
  absl::Time run_start;
};

}  // namespace convoy
