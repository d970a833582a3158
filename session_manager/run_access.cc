#include "session_manager/run_access.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/macros.h"
#include "session_manager/agreement.h"
#include "session_manager/job_runtime.h"
#include "session_manager/run_status.h"

namespace convoy {
namespace {

void WarnIfNotTheLaunchers(const std::filesystem::path& root, const JobSettings& settings,
                           Logger& log) {
  std::error_code unseen;
  if (settings.attempt == 0 || std::filesystem::equivalent(root, settings.run_dir, unseen)) return;
  log.Warning(absl::StrCat("The program saves in ", root.string(), ", but convoy run was given ",
                           settings.run_dir.string(),
                           ", where the logs and the status go. Give the directory to convoy run "
                           "alone; the program gets it as Job::run_dir()."));
}

absl::Status Lock(const Job& job, RunAccess& run) {
  const JobSettings settings = RuntimeOf(job).vitals().settings();
  CONVOY_RETURN_IF_ERROR(CheckAttemptIsCurrent(settings));
  auto directory = RunDirectory::Open(run.files, job.clock(), run.paths.root(), job.host(),
                                      {settings.attempt, settings.run_dir});
  // A launcher holds its directory also between attempts, when no chief has the checkpoints.
  const absl::Status usable =
      directory.ok() ? CheckNoOtherJobHolds(run.paths.root(), settings.job_id) : directory.status();
  if (!usable.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Cannot use the run directory ", run.paths.root().string(), ". ", usable.message()));
  }
  run.directory = *std::move(directory);
  run.token = run.directory->token();
  run.run_start = run.directory->RunStart(job.clock().Now());
  WarnIfNotTheLaunchers(run.paths.root(), settings, job.log());
  return absl::OkStatus();
}

}  // namespace

RunAccess::RunAccess(Job& job, std::filesystem::path run_dir)
    : files(RuntimeOf(job).file_system()), paths(std::move(run_dir)) {}

absl::Status RunAccess::Open(Job& job) {
  constexpr const char* kDoing = "opening the run directory";
  Agreement ranks(job.communicator());
  absl::Status locked;
  if (directory) {
    // It is a failure of the job, with exit code 1, and not wrong usage.
    const absl::Status in_place = directory->CheckIsInPlace();
    if (!in_place.ok()) locked = absl::InternalError(in_place.message());
  } else if (job.is_chief()) {
    locked = Lock(job, *this);
  }
  CONVOY_ASSIGN_OR_RETURN(const auto tokens, ranks.Exchange(kDoing, locked, token));
  token = tokens.front();
  use = RuntimeOf(job).vitals().UseRunDir(paths.root());

  const bool sees = job.is_chief() || SeesLock(files, paths, token);
  CONVOY_ASSIGN_OR_RETURN(const auto objections,
                          ranks.Exchange(kDoing, absl::OkStatus(), sees ? "" : "hidden"));
  shared = std::ranges::count(objections, "") == job.size();
  return absl::OkStatus();
}

std::string EncodeRankSetting(const Job& job) {
  return absl::StrCat(job.compute_threads(), " ", job.host());
}

std::vector<RankSetting> DecodeRankSettings(const std::vector<std::string>& payloads) {
  std::vector<RankSetting> settings;
  settings.reserve(payloads.size());
  for (const std::string& payload : payloads) {
    settings.push_back({payload.substr(payload.find(' ') + 1), std::stoi(payload)});
  }
  return settings;
}

}  // namespace convoy
