#include "convoy/session_manager/warm_start.h"

#include <cstddef>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "convoy/session_manager/job.h"
#include "convoy/session_manager/scaffold.h"
#include "core/activity.h"
#include "core/errors.h"
#include "core/float_conversion.h"
#include "core/macros.h"
#include "session_manager/loaded_state.h"
#include "session_manager/problem_list.h"
#include "session_manager/snapshot.h"

namespace convoy {
namespace {

struct Match {
  const Snapshot::Entry* entry;
  std::string source_name;
};

bool CopyFits(const TensorSpec& from, const TensorSpec& to) {
  return from.shape == to.shape &&
         (from.dtype == to.dtype || CanConvertFloats(from.dtype, to.dtype));
}

absl::StatusOr<std::vector<Match>> MatchNames(const Snapshot& snapshot,
                                              const TensorSource::Contents& source,
                                              const WarmStartOptions& options,
                                              WarmStartReport& report) {
  std::vector<Match> matches;
  std::vector<std::string> different;
  std::set<std::string> used;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    if (entry.kind == TensorKind::kPerRank || !entry.name.starts_with(options.prefix)) continue;
    std::optional<std::string> name = entry.name.substr(options.prefix.size());
    if (options.rename) name = options.rename(*name);
    if (!name) continue;
    const auto found = source.tensors.find(*name);
    if (found == source.tensors.end()) {
      report.missing.push_back(entry.name);
      continue;
    }
    if (entry.size != entry.spec.bytes()) {
      different.push_back(absl::StrCat("'", entry.name, "' is sharded over the ranks"));
    } else if (!options.convert && !CopyFits(found->second, entry.spec)) {
      different.push_back(absl::StrCat("'", entry.name, "' is ", entry.spec.ToString(), ", and '",
                                       *name, "' is ", found->second.ToString()));
    }
    report.loaded.push_back(entry.name);
    used.insert(*name);
    matches.push_back({&entry, *std::move(name)});
  }
  for (const auto& [name, spec] : source.tensors) {
    if (!used.contains(name)) report.unused.push_back(name);
  }
  if (!different.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("it does not fit this program:\n", ProblemList("different", different),
                     "Leave these out with `rename`, or adapt them with `convert`."));
  }
  if (matches.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "no name matches: ", report.ToString(), "\nMap the names with `prefix` or `rename`."));
  }
  return matches;
}

absl::Status Fill(const Match& match, std::span<std::byte> out, TensorSource& source,
                  const WarmStartOptions& options) {
  ActivityScope::Progress();
  const TensorSpec& spec = source.contents().tensors.at(match.source_name);
  if (!options.convert && spec == match.entry->spec) return source.Read(match.source_name, out);
  std::vector<std::byte> bytes(spec.bytes());
  CONVOY_RETURN_IF_ERROR(source.Read(match.source_name, bytes));
  if (!options.convert) {
    ConvertFloats({bytes.data(), spec}, {out.data(), match.entry->spec});
    return absl::OkStatus();
  }
  const absl::Status converted = CatchExceptions([&] {
    return options.convert(match.entry->name.substr(options.prefix.size()), {bytes.data(), spec},
                           {out.data(), match.entry->spec});
  });
  return Prefix(absl::StrCat("converting '", match.source_name, "': "), converted);
}

absl::StatusOr<WarmStartReport> Load(Scaffold& scaffold, TensorSource& source,
                                     const WarmStartOptions& options) {
  PageBuffer buffer;
  CONVOY_ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Capture(scaffold, buffer, {}));
  WarmStartReport report;
  CONVOY_ASSIGN_OR_RETURN(const auto matches,
                          MatchNames(snapshot, source.contents(), options, report));
  for (const Match& match : matches) {
    CONVOY_RETURN_IF_ERROR(Fill(match, snapshot.bytes(*match.entry), source, options));
  }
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
  return [path = std::move(path), options = std::move(options)](
             Scaffold& scaffold, Session& /*session*/) -> absl::Status {
    CONVOY_ASSIGN_OR_RETURN(const auto source, OpenTensorSource(path));
    return WarmStart(scaffold, *source, options).status();
  };
}

}  // namespace convoy
