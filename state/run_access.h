// One rank's access to the run directory, which all ranks of a job open together.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "checkpoint/internal/run_directory.h"
#include "convoy/session_manager/job.h"
#include "convoy/state/saver_options.h"
#include "core/internal/file_system.h"
#include "mirror/internal/mirror.h"

namespace convoy {

struct RunAccess {
  // Does no I/O.
  RunAccess(Job& job, const SaverOptions& options);

  // Every rank calls it. The chief locks the directory and opens its mirror, unless it already has,
  // and the ranks find out whether all of them can see it. A failure of the job may interrupt this
  // on only some ranks, so call it again after a recovery.
  absl::Status Open(Job& job);

  FileSystem& files;
  RunPaths paths;
  RetentionPolicy retention;
  std::string mirror_url;  // See SaverOptions::mirror.
  std::string token;
  bool shared = false;  // Whether every rank reads and writes files. If not, only the chief does.
  std::shared_ptr<void> use;       // Holds the result of Vitals::UseRunDir.
  std::shared_ptr<void> presence;  // Holds that of Vitals::SetCheckpointsFolder.

  // These are set only on the chief.
  std::unique_ptr<RunDirectory> directory;
  std::unique_ptr<Mirror> mirror;  // It is null if the run has none.
  absl::Time run_start;
};

}  // namespace convoy
