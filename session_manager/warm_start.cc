#include "convoy/session_manager/warm_start.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "convoy/session_manager/job.h"
#include "convoy/session_manager/scaffold.h"
#include "core/errors.h"
#include "core/macros.h"
#include "session_manager/fill_tensors.h"
#include "session_manager/internals.h"
#include "session_manager/loaded_state.h"
#include "session_manager/problem_list.h"
#include "session_manager/snapshot.h"

namespace convoy {
namespace {

absl::StatusOr<WarmStartReport> Load(Scaffold& scaffold, TensorSource& source,
                                     const WarmStartOptions& options) {
  PageBuffer buffer;
  CONVOY_ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Capture(scaffold, buffer, {}));
  std::vector<TensorToFill> tensors;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    if (entry.kind == TensorKind::kPerRank) continue;
    if (absl::StartsWith(entry.name, kGivenValuesPrefix)) continue;
    tensors.push_back({entry.name, entry.spec, snapshot.bytes(entry)});
  }
  CONVOY_ASSIGN_OR_RETURN(WarmStartReport report, FillTensors(tensors, source, options));
  CONVOY_RETURN_IF_ERROR(RestoreStates(scaffold, LoadedState::Of(snapshot, "The state")));
  return report;
}

}  // namespace

std::string WarmStartReport::ToString() const {
  const std::string lines =
      absl::StrCat(loaded.size(), " loaded, ", missing.size(), " missing, ", unused.size(),
                   " unused\n", ProblemList("missing", missing), ProblemList("unused", unused));
  return std::string(absl::StripSuffix(lines, "\n"));
}

absl::StatusOr<WarmStartReport> WarmStart(Scaffold& scaffold, TensorSource& source,
                                          const WarmStartOptions& options) {
  const std::string path = source.contents().path.string();
  auto report = CatchExceptions([&] { return Load(scaffold, source, options); });
  if (!report.ok()) return Prefix(absl::StrCat("Cannot start from ", path, ": "), report.status());
  scaffold.job().log().Info(absl::StrCat("Warm start from ", path, ": ", report->ToString()));
  return report;
}

std::function<absl::Status(Scaffold&, Session&)> WarmStartFrom(std::filesystem::path path,
                                                               WarmStartOptions options) {
  return [path = std::move(path), options = std::move(options)](Scaffold& scaffold,
                                                                Session& session) -> absl::Status {
    if (GoesBackToInitialState(session)) return absl::OkStatus();
    CONVOY_ASSIGN_OR_RETURN(const auto source, OpenTensorSource(path));
    return WarmStart(scaffold, *source, options).status();
  };
}

}  // namespace convoy
