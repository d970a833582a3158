#include "session_manager/run_access.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/macros.h"
#include "session_manager/agreement.h"
#include "session_manager/job_runtime.h"

namespace convoy {
namespace {

absl::Status Lock(const Job& job, RunAccess& run) {
  auto directory = RunDirectory::Open(run.files, job.clock(), run.paths.root(), job.host());
  if (!directory.ok()) {
    return absl::FailedPreconditionError(absl::StrCat("Cannot use the run directory ",
                                                      run.paths.root().string(), ". ",
                                                      directory.status().message()));
  }
  run.directory = *std::move(directory);
  run.token = run.directory->token();
  run.run_start = run.directory->RunStart(job.clock().Now());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunAccess>> RunAccess::Open(Job& job,
                                                           const std::filesystem::path& run_dir) {
  constexpr const char* kDoing = "opening the run directory";
  auto run = std::make_unique<RunAccess>(
      RunAccess{.files = job.runtime()->file_system(), .paths = RunPaths(run_dir)});
  Agreement ranks(job.communicator());
  const absl::Status locked = job.is_chief() ? Lock(job, *run) : absl::OkStatus();
  CONVOY_ASSIGN_OR_RETURN(const auto tokens, ranks.Exchange(kDoing, locked, run->token));
  run->token = tokens.front();

  const bool sees = job.is_chief() || SeesLock(run->files, run->paths, run->token);
  CONVOY_ASSIGN_OR_RETURN(const auto objections,
                          ranks.Exchange(kDoing, absl::OkStatus(), sees ? "" : "hidden"));
  run->shared = std::ranges::count(objections, "") == job.size();
  return run;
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
