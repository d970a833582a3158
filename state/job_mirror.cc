#include "state/job_mirror.h"

#include <system_error>

#include "absl/strings/str_cat.h"
#include "core/internal/audit.h"
#include "core/internal/environment.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"

namespace convoy {
namespace {

// A job may save several runs, which must not share a mirror. So the job's mirror is only that of
// the job's run directory.
absl::StatusOr<std::string> MirrorOfJob(const Job& job, const std::filesystem::path& run_dir) {
  const JobSettings settings = job.services().vitals().settings();
  std::error_code unseen;
  if (settings.mirror.empty() || std::filesystem::equivalent(run_dir, settings.run_dir, unseen)) {
    return settings.mirror;
  }
  if (settings.run_dir.empty()) {
    return absl::InvalidArgumentError(
        "CONVOY_MIRROR is set without CONVOY_RUN_DIR. Set that to the directory to mirror.");
  }
  job.log().Warning(absl::StrCat(run_dir.string(),
                                 " is not mirrored, since the job's mirror is "
                                 "that of ",
                                 settings.run_dir.string(), "."));
  return "";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Mirror>> OpenMirror(const Job& job, const std::string& url,
                                                   RunDirectory& directory,
                                                   const RetentionPolicy& retention) {
  // The runs of an audit are scratch copies, and must neither read nor change the real mirror.
  if (FromEnvironment(kAuditDirectoryVariable)) return nullptr;
  CONVOY_ASSIGN_OR_RETURN(const std::string chosen,
                          url.empty() ? MirrorOfJob(job, directory.paths().root()) : url);
  if (chosen.empty()) return nullptr;
  const ActivityScope scope(job.services().activity(), Activity::kRestore, "opening the mirror");
  const auto failure = job.services().failure();
  auto mirror = Mirror::Open(chosen, job.services().file_system(), directory, retention, job.log(),
                             [&] { return failure->cancelled(); });
  if (mirror.ok()) return mirror;
  return failure->cancelled() ? failure->reason() : OfWholeJob(mirror.status());
}

absl::StatusOr<bool> MendFromMirror(const Job& job, const Mirror& mirror, RunDirectory& directory,
                                    int64_t step, const std::string& damage) {
  const auto failure = job.services().failure();
  const absl::StatusOr<bool> is_mended =
      mirror.Mend(step, directory, [&] { return failure->cancelled(); });
  if (is_mended.ok()) {
    if (!*is_mended) return false;
    job.log().Warning(absl::StrCat("The checkpoint of step ", step,
                                   " has been replaced with the mirror's copy. ", damage, "."));
    return true;
  }
  if (failure->cancelled()) return failure->reason();
  return OfWholeJob(
      absl::Status(is_mended.status().code(),
                   absl::StrCat(damage, ". The mirror has a copy, but fetching it has failed. ",
                                is_mended.status().message(), " To do without that step, remove ",
                                directory.paths().Committed(step).string(), ".")));
}

absl::Status WaitForMirror(const Job& job, Mirror& mirror) {
  JobServices& services = job.services();
  Vitals& vitals = services.vitals();
  const auto failure = services.failure();
  if (failure->cancelled() || vitals.only_resizing()) return absl::OkStatus();
  const ActivityScope scope(services.activity(), Activity::kSave, "uploading to the mirror");
  // Until the upload has ended, the launcher must not take the last step for safe.
  vitals.SetCurrentCheckpoint({});
  vitals.set_saving(true);
  services.ShareVitals();
  const absl::Status status = mirror.CatchUp([&]() -> absl::StatusOr<bool> {
    job.Progress();  // Each request has its own time limit, so this wait must not count as a hang.
    if (failure->cancelled()) return failure->reason();
    return vitals.preempting();
  });
  vitals.set_saving(false);
  if (status.ok() || failure->cancelled()) return failure->reason();
  CONVOY_RETURN_IF_ERROR(mirror.CheckIsOurs());
  return OfWholeJob(absl::InternalError(
      absl::StrCat("The run is saved in its directory, but the mirror lacks some of it. ",
                   status.message(), " The same command on this machine finishes the upload.")));
}

}  // namespace convoy
