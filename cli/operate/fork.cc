#include <sys/stat.h>
#include <unistd.h>

#include <iostream>
#include <set>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "checkpoint/internal/checkpoint_copy.h"
#include "cli/held_signals.h"
#include "cli/operate/commands.h"
#include "cli/operate/metric_files.h"
#include "cli/operate/running_job.h"
#include "cli/sources.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "core/internal/posix.h"
#include "core/internal/this_host.h"

namespace convoy {
namespace {

namespace fs = std::filesystem;

// Returns the absolute path of the new run, if a rename can put a directory there.
absl::StatusOr<fs::path> ResolveNewRun(const std::string& new_dir) {
  fs::path path = fs::weakly_canonical(fs::absolute(new_dir));
  if (!path.has_filename()) path = path.parent_path();
  if (!fs::exists(fs::symlink_status(path))) return path;
  if (!fs::is_directory(path) || !fs::is_empty(path)) {
    return absl::FailedPreconditionError(
        absl::StrCat(new_dir, " exists, and is not an empty directory. Name a new one."));
  }
  struct stat own{};
  struct stat parent{};
  const bool is_mounted = stat(path.c_str(), &own) == 0 &&
                          stat(path.parent_path().c_str(), &parent) == 0 &&
                          own.st_dev != parent.st_dev;
  if (is_mounted || fs::equivalent(path, ".")) {
    return absl::FailedPreconditionError(absl::StrCat(
        new_dir, " is a mount point or the working directory. Name a new directory inside it."));
  }
  return path;
}

// Makes the folder `draft`, or takes over the one that a killed fork has left, and locks it.
absl::StatusOr<std::unique_ptr<StatusKeeper>> BeginDraft(FileSystem& files, const fs::path& draft,
                                                         const fs::path& target) {
  CONVOY_RETURN_IF_ERROR(MakeDirectories(files, draft));
  struct stat info{};
  if (lstat(draft.c_str(), &info) != 0) return SystemError("read", draft);
  if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid()) {
    return absl::FailedPreconditionError(
        absl::StrCat(draft.string(), " is in the way, and is no folder of yours. Move it away."));
  }
  // The draft will replace an empty directory, which its owner may have made private.
  if (fs::exists(target)) fs::permissions(draft, fs::status(target).permissions());
  CONVOY_ASSIGN_OR_RETURN(auto status, StatusKeeper::Open(draft));
  CONVOY_ASSIGN_OR_RETURN(const auto names, files.List(draft));
  for (const std::string& name : names) {
    if (name != kStatusLockName) fs::remove_all(draft / name);
  }
  return status;
}

// The new run is built under a hidden name, and appears whole. A job that found it without its
// checkpoint would train from scratch.
absl::Status ForkFrom(const fs::path& run_dir, int64_t step, const fs::path& target) {
  const std::shared_ptr<FileSystem> files = MakePosixFileSystem();
  // This opens the data files, which then outlast the retention of a running job.
  CONVOY_ASSIGN_OR_RETURN(CheckpointReader reader,
                          CheckpointReader::Open(*files, RunPaths(run_dir).Committed(step)));
  const HeldSignals signals;
  const fs::path draft =
      target.parent_path() / absl::StrCat(".", target.filename().string(), ".fork");
  CONVOY_ASSIGN_OR_RETURN(const auto status, BeginDraft(*files, draft, target));
  absl::Cleanup remove_draft = [&] {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
  };
  {
    CONVOY_ASSIGN_OR_RETURN(const auto directory,
                            RunDirectory::Open(*files, *MakeSystemClock(), draft, HostName()));
    // The history goes before the slow copy, during which a running job might roll back.
    CONVOY_RETURN_IF_ERROR(CopyHistory(run_dir, draft));
    CONVOY_RETURN_IF_ERROR(WithdrawMetricsAfter(draft, step));
    CONVOY_RETURN_IF_ERROR(CommitCopy(reader, *files, *directory, [&] { return signals.Check(); }));
  }
  CONVOY_RETURN_IF_ERROR(
      status->Replace({.state = RunStatus::State::kPreempted,
                       .ranks = static_cast<int>(reader.manifest().ranks.size()),
                       .step = step,
                       .updated = absl::Now(),
                       .computed_step = step,
                       .forked_from = RunStatus::Parent{fs::canonical(run_dir).string(), step}}));
  CONVOY_RETURN_IF_ERROR(files->Rename(draft, target));
  std::move(remove_draft).Cancel();
  return files->SyncDirectory(target.parent_path());
}

// Returns the step that it has forked from. It lists the checkpoints anew for each try, since a
// running job may have deleted the older ones.
absl::StatusOr<int64_t> ForkFromNewestGood(const fs::path& run_dir, const fs::path& target) {
  std::set<int64_t> passed_over;
  while (true) {
    auto checkpoints = RunCheckpoints(run_dir);
    for (const int64_t step : passed_over) checkpoints.erase(step);
    if (checkpoints.empty()) {
      return absl::NotFoundError(absl::StrCat(run_dir.string(), " has no good checkpoint to fork ",
                                              "from. `convoy save` has a running job make one."));
    }
    const int64_t step = checkpoints.rbegin()->first;
    absl::Status forked = ForkFrom(run_dir, step, target);
    if (forked.ok()) return step;
    if (!absl::IsDataLoss(forked)) return forked;
    std::cerr << "convoy: Passing over step " << step << ": " << forked.message() << '\n';
    passed_over.insert(step);
  }
}

}  // namespace

absl::StatusOr<int> Fork(const ForkOptions& options) {
  CONVOY_RETURN_IF_ERROR(CheckIsRun(options.run_dir));
  CONVOY_ASSIGN_OR_RETURN(const fs::path target, ResolveNewRun(options.new_dir));
  CONVOY_ASSIGN_OR_RETURN(std::optional<int64_t> step,
                          ChooseStep(options.run_dir, options.step, options.best));
  if (step) {
    CONVOY_RETURN_IF_ERROR(FindCheckpoint(options.run_dir, *step).status());
    CONVOY_RETURN_IF_ERROR(ForkFrom(options.run_dir, *step, target));
  } else {
    CONVOY_ASSIGN_OR_RETURN(step, ForkFromNewestGood(options.run_dir, target));
  }
  std::cout << "A job in " << options.new_dir << " goes on from step " << *step << " of "
            << options.run_dir << ".\n";
  return 0;
}

}  // namespace convoy
