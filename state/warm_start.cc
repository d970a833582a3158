#include "state/internal/warm_start.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/internal/activity.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "state/float_conversion.h"
#include "state/loaded_state.h"
#include "state/problem_list.h"
#include "state/snapshot.h"

namespace convoy {
namespace {

struct Match {
  const TensorToFill* tensor;
  std::string source_name;
  // The tensors that are tied to this one, and are missing or skipped. They get the same values.
  std::vector<const TensorToFill*> twins;
};

using TiedGroups = std::vector<std::vector<std::string>>;

bool CopyFits(const TensorSpec& from, const TensorSpec& to) {
  return from.shape == to.shape &&
         (from.dtype == to.dtype || CanConvertFloats(from.dtype, to.dtype));
}

// Returns the tensor's name in the source, or nullopt if the warm start skips the tensor.
std::optional<std::string> NameInSource(const std::string& full_name,
                                        const WarmStartOptions& options) {
  if (!full_name.starts_with(options.into)) return std::nullopt;
  const std::string name = full_name.substr(options.into.size());
  const auto skips = [&](const std::string& start) { return name.starts_with(start); };
  if (std::ranges::any_of(options.skip, skips)) return std::nullopt;
  const std::optional<std::string> theirs = options.source_name ? options.source_name(name) : name;
  return theirs ? std::optional(options.source_prefix + *theirs) : std::nullopt;
}

// Adds `tensor` to the twins of a match that it is tied to, and returns whether there is one.
bool AddToTwin(const TensorToFill& tensor, const TiedGroups& tied, std::vector<Match>& matches) {
  for (const std::vector<std::string>& group : tied) {
    if (std::ranges::count(group, tensor.name) == 0) continue;
    for (Match& match : matches) {
      if (std::ranges::count(group, match.tensor->name) == 0) continue;
      if (match.tensor->spec != tensor.spec || match.tensor->bytes.size() != tensor.bytes.size())
        continue;
      match.twins.push_back(&tensor);
      return true;
    }
  }
  return false;
}

absl::StatusOr<std::vector<Match>> MatchNames(std::span<const TensorToFill> tensors,
                                              const TiedGroups& tied,
                                              const TensorSource::Contents& source,
                                              const WarmStartOptions& options,
                                              WarmStartReport& report) {
  std::vector<Match> matches;
  std::vector<Match> absent;
  std::vector<const TensorToFill*> skipped;
  std::vector<std::string> missing;
  std::vector<std::string> different;
  std::set<std::string> used;
  for (const TensorToFill& tensor : tensors) {
    std::optional<std::string> name = NameInSource(tensor.name, options);
    if (!name) {
      skipped.push_back(&tensor);
      continue;
    }
    const auto found = source.tensors.find(*name);
    if (found == source.tensors.end()) {
      absent.push_back({.tensor = &tensor, .source_name = *std::move(name)});
      continue;
    }
    if (tensor.bytes.size() != tensor.spec.bytes()) {
      different.push_back(absl::StrCat("'", tensor.name, "' is sharded over the ranks"));
    } else if (!options.convert && !CopyFits(found->second, tensor.spec)) {
      different.push_back(absl::StrCat("'", tensor.name, "' is ", tensor.spec.ToString(), ", and '",
                                       *name, "' is ", found->second.ToString()));
    }
    report.loaded.push_back(tensor.name);
    used.insert(*name);
    matches.push_back({.tensor = &tensor, .source_name = *std::move(name)});
  }
  // The old values under a skipped name must not overwrite a tensor that another name has filled.
  for (const TensorToFill* tensor : skipped) AddToTwin(*tensor, tied, matches);
  for (const Match& wanted : absent) {
    const std::string& name = wanted.tensor->name;
    if (AddToTwin(*wanted.tensor, tied, matches)) {
      report.loaded.push_back(name);
      continue;
    }
    report.missing.push_back(name);
    if (options.allow_missing || IsOptional(name)) continue;
    missing.push_back(absl::StrCat("'", wanted.source_name, "', for '", name, "'"));
  }
  for (const auto& [name, spec] : source.tensors) {
    if (!used.contains(name)) report.unused.push_back(name);
  }
  if (matches.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("no name matches: ", report.ToString(),
                     "\nGive weights of this model, under the names that it has. A C++ program can "
                     "also map the names, with `into`, `source_prefix` or `source_name`."));
  }
  if (missing.empty() && different.empty()) return matches;
  return absl::FailedPreconditionError(absl::StrCat(
      "it does not fit this program:\n", ProblemList("different", different),
      ProblemList("missing", missing), missing.empty() ? "" : ProblemList("unused", report.unused),
      "Leave these out with convoy-train's --warm-start-skip. In a C++ program, leave them out "
      "with `skip`, or adapt them with `source_name` or `convert`."));
}

absl::Status Fill(const Match& match, TensorSource& source, const WarmStartOptions& options) {
  ActivityScope::Progress();
  const auto& [name, spec, out, begin] = *match.tensor;
  const TensorSpec& theirs = source.contents().tensors.at(match.source_name);
  if (!options.convert && theirs == spec) return source.Read(match.source_name, out);
  std::vector<std::byte> bytes(theirs.bytes());
  CONVOY_RETURN_IF_ERROR(source.Read(match.source_name, bytes));
  const ConstTensorView from(bytes.data(), theirs);
  const TensorView to(out.data(), spec);
  if (!options.convert) {
    ConvertFloats(from, to);
    return absl::OkStatus();
  }
  const std::string own_name = name.substr(options.into.size());
  return Prefix(absl::StrCat("converting '", match.source_name, "': "),
                CatchExceptions([&] { return options.convert(own_name, from, to); }));
}

}  // namespace

absl::StatusOr<WarmStartReport> FillTensors(std::span<const TensorToFill> tensors,
                                            const TiedGroups& tied, TensorSource& source,
                                            const WarmStartOptions& options) {
  WarmStartReport report;
  CONVOY_ASSIGN_OR_RETURN(const auto matches,
                          MatchNames(tensors, tied, source.contents(), options, report));
  for (const Match& match : matches) {
    CONVOY_RETURN_IF_ERROR(Fill(match, source, options));
    for (const TensorToFill* twin : match.twins) {
      std::ranges::copy(match.tensor->bytes, twin->bytes.begin());
    }
  }
  return report;
}

absl::StatusOr<WarmStartReport> FillStates(Job& job, const StateList& list, TensorSource& source,
                                           const WarmStartOptions& options) {
  PageBuffer buffer;
  CONVOY_ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Capture(job, list, buffer, {}));
  std::vector<TensorToFill> tensors;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    if (entry.kind == TensorKind::kPerRank) continue;
    if (absl::StartsWith(entry.name, kGivenValuesPrefix)) continue;
    tensors.push_back({entry.name, entry.spec, snapshot.bytes(entry)});
  }
  CONVOY_ASSIGN_OR_RETURN(WarmStartReport report, FillTensors(tensors, list.tied, source, options));
  CONVOY_RETURN_IF_ERROR(RestoreStates(job, list, LoadedState::Of(snapshot, "The state")));
  return report;
}

std::string WarmStartReport::ToString() const {
  const std::string lines =
      absl::StrCat(loaded.size(), " loaded, ", missing.size(), " missing, ", unused.size(),
                   " unused\n", ProblemList("missing", missing), ProblemList("unused", unused));
  return std::string(absl::StripSuffix(lines, "\n"));
}

}  // namespace convoy
