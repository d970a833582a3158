#include "convoy/session_manager/warm_start.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/session_manager/job.h"
#include "convoy/session_manager/scaffold.h"
#include "core/internal/activity.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"
#include "session_manager/internal/scaffold_contents.h"
#include "session_manager/internal/session_contents.h"
#include "state/internal/warm_start.h"

namespace convoy {
absl::StatusOr<WarmStartReport> WarmStart(Scaffold& scaffold, TensorSource& source,
                                          const WarmStartOptions& options) {
  const std::string path = source.contents().path.string();
  Job& job = scaffold.job();
  const ScaffoldContents& contents = scaffold.contents();
  const ActivityScope scope(*job.services().vitals().activity(), Activity::kRestore,
                            "loading a warm start");
  auto report = CatchExceptions(
      [&] { return FillStates(job, contents.saved, source, options, contents.is_initializing); });
  if (!report.ok()) return Prefix(absl::StrCat("Cannot start from ", path, ": "), report.status());
  job.log().Info(absl::StrCat("Warm start from ", path, ": ", report->ToString()));
  return report;
}

std::function<absl::Status(Scaffold&, Session&)> WarmStartFrom(std::filesystem::path path,
                                                               WarmStartOptions options) {
  return [path = std::move(path), options = std::move(options)](Scaffold& scaffold,
                                                                Session& session) -> absl::Status {
    if (session.contents().goes_back_to_initial_state) return absl::OkStatus();
    CONVOY_ASSIGN_OR_RETURN(const auto source, OpenWarmStart(scaffold.job(), path));
    return WarmStart(scaffold, *source, options).status();
  };
}

}  // namespace convoy
