// `convoy audit` checks that a program resumes exactly, by running it three times. The first run
// finds its length, the second saves checkpoints from the middle on, and the third resumes from the
// middle checkpoint. If the first two differ, the program is not deterministic. If the last two
// differ at any save, the checkpoint lacks some state.
//
// Given several numbers of ranks, it makes those runs on the first. On each of the others, it then
// runs the program from the start and from that middle checkpoint.
#include "core/internal/audit.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/compare.h"
#include "cli/sources.h"
#include "core/internal/macros.h"
#include "core/internal/wording.h"
#include "launch/internal/launcher.h"

namespace convoy {
namespace {

namespace fs = std::filesystem;
using Checkpoints = std::map<int64_t, fs::path>;

constexpr size_t kDifferencesShown = 10;

// Runs the program and returns its checkpoints. Its output goes to standard error, so that standard
// output has only the audit's result.
absl::StatusOr<Checkpoints> RunProgram(const AuditOptions& options, const RunLocalJob& run,
                                       const fs::path& run_dir, int ranks,
                                       std::optional<int64_t> middle) {
  CONVOY_RETURN_IF_ERROR(
      run({.program = options.program,
           .ranks = ranks,
           .run_dir = run_dir,
           .environment = {
               absl::StrCat(kAuditDirectoryVariable, "=", run_dir.string()),
               absl::StrCat(kAuditStepVariable, "=", middle ? absl::StrCat(*middle) : "")}}));
  Checkpoints checkpoints = RunCheckpoints(run_dir);
  if (!checkpoints.empty()) return checkpoints;
  return absl::FailedPreconditionError(
      "The program saved nothing. It must train with MonitoredTrainingSession, and call Close.");
}

// Prints `heading` and the differences, if there are any, and returns whether there were.
absl::StatusOr<bool> ReportDifferences(const fs::path& first, const fs::path& second,
                                       absl::string_view second_label, absl::string_view heading) {
  CONVOY_ASSIGN_OR_RETURN(const auto first_source, OpenTensorSource(first));
  CONVOY_ASSIGN_OR_RETURN(const auto second_source, OpenTensorSource(second));
  CONVOY_ASSIGN_OR_RETURN(const auto differences, CompareSources(*first_source, *second_source));
  if (differences.empty()) return false;
  std::cout << heading << '\n';
  for (size_t i = 0; i < std::min(differences.size(), kDifferencesShown); ++i) {
    std::cout << "  " << differences[i].ToString("the straight run", second_label) << '\n';
  }
  if (differences.size() > kDifferencesShown) {
    std::cout << "  and " << differences.size() - kDifferencesShown << " more\n";
  }
  return true;
}

// Compares `other` with `straight` at each step that both saved, in order.
absl::StatusOr<bool> RunsDiffer(const Checkpoints& straight, const Checkpoints& other,
                                absl::string_view label, absl::string_view conclusion) {
  for (const auto& [step, path] : straight) {
    if (!other.contains(step)) continue;
    const std::string heading =
        absl::StrCat(conclusion, " The first difference is seen at step ", step, ":");
    CONVOY_ASSIGN_OR_RETURN(const bool differs,
                            ReportDifferences(path, other.at(step), label, heading));
    if (differs) return true;
  }
  if (straight.rbegin()->first == other.rbegin()->first) return false;
  std::cout << conclusion << " The straight run ends at step " << straight.rbegin()->first
            << ", and " << label << " at step " << other.rbegin()->first << ".\n";
  return true;
}

// Makes a run directory that has only the checkpoint of step `middle`.
fs::path CopyOfMiddle(const Checkpoints& straight, int64_t middle, const fs::path& run_dir) {
  const fs::path& checkpoint = straight.at(middle);
  const fs::path copy = run_dir / checkpoint.parent_path().filename() / checkpoint.filename();
  fs::create_directories(copy);
  fs::copy(checkpoint, copy);
  return run_dir;
}

absl::StatusOr<bool> DependsOnRanks(const fs::path& scratch, const AuditOptions& options,
                                    const RunLocalJob& run, const Checkpoints& straight,
                                    int64_t middle) {
  for (const int ranks : std::span(options.ranks).subspan(1)) {
    for (const bool restarts : {false, true}) {
      const std::string how = absl::StrCat("on ", Counted(ranks, "rank"),
                                           restarts ? absl::StrCat(" from step ", middle) : "");
      std::cerr << "convoy: running " << how << '\n';
      const fs::path run_dir = scratch / "other";
      fs::remove_all(run_dir);
      if (restarts) CopyOfMiddle(straight, middle, run_dir);
      CONVOY_ASSIGN_OR_RETURN(const Checkpoints other,
                              RunProgram(options, run, run_dir, ranks, middle));
      const std::string conclusion = absl::StrCat("Not the same ", how, " as on ",
                                                  Counted(options.ranks.front(), "rank"), ".");
      CONVOY_ASSIGN_OR_RETURN(const bool differs,
                              RunsDiffer(straight, other, "the run " + how, conclusion));
      if (differs) return true;
    }
  }
  return false;
}

absl::StatusOr<int> AuditIn(const fs::path& scratch, const AuditOptions& options,
                            const RunLocalJob& run) {
  const int ranks = options.ranks.front();
  std::cerr << "convoy: run 1 of 3, straight through\n";
  CONVOY_ASSIGN_OR_RETURN(const Checkpoints first,
                          RunProgram(options, run, scratch / "first", ranks, std::nullopt));
  const int64_t last = first.rbegin()->first;
  if (last < 2) {
    return absl::FailedPreconditionError(
        absl::StrCat("The program stops at step ", last, ". An audit takes at least 2 steps."));
  }
  // An odd step is unlikely to be the end of an epoch or of any other period.
  const int64_t middle = (last / 2) | 1;

  std::cerr << "convoy: run 2 of 3, straight through, saving from step " << middle << " on\n";
  CONVOY_ASSIGN_OR_RETURN(const Checkpoints straight,
                          RunProgram(options, run, scratch / "straight", ranks, middle));
  CONVOY_ASSIGN_OR_RETURN(const bool varies, RunsDiffer(straight, first, "its repetition",
                                                        "Not repeatable, even without a restart."));
  if (varies) {
    std::cout
        << "Seed every random generator, and keep time and thread order out of the results.\n";
    return 1;
  }

  std::cerr << "convoy: run 3 of 3, restarted from step " << middle << '\n';
  const fs::path copy = CopyOfMiddle(straight, middle, scratch / "resumed");
  CONVOY_ASSIGN_OR_RETURN(const Checkpoints resumed, RunProgram(options, run, copy, ranks, middle));
  CONVOY_ASSIGN_OR_RETURN(
      const bool differs,
      RunsDiffer(straight, resumed, "the resumed run",
                 absl::StrCat("Not exact after a restart at step ", middle, ".")));
  if (differs) {
    std::cout << "These depend on something that is not in the checkpoint, such as a counter, a "
                 "schedule or a random generator. Add it with Scaffold::AddVariable or AddState.\n";
    return 1;
  }
  CONVOY_ASSIGN_OR_RETURN(const bool depends,
                          DependsOnRanks(scratch, options, run, straight, middle));
  if (depends) {
    std::cout << "Give the scaffold a number of parts, or the program --parts. Then keep the rank, "
                 "the number of ranks and any state of one rank out of the results.\n";
    return 1;
  }
  std::cout << "Exact: restarted at step " << middle << ", the program ends at step " << last
            << " with the same bits"
            << (options.ranks.size() > 1 ? ", on " + absl::StrJoin(options.ranks, ", ") + " ranks"
                                         : "")
            << ".\n";
  return 0;
}

absl::StatusOr<int> AuditInScratchFolder(const AuditOptions& options, const RunLocalJob& run) {
  std::string scratch = fs::absolute(fs::temp_directory_path() / "convoy-audit-XXXXXX").string();
  if (mkdtemp(scratch.data()) == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("Cannot make ", scratch, ": ",
                                                      std::generic_category().message(errno),
                                                      ". Set TMPDIR to a folder with room."));
  }
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    fs::remove_all(scratch, ignored);
  };
  return AuditIn(scratch, options, run);
}

}  // namespace

absl::StatusOr<int> Audit(const AuditOptions& options) {
  return WithLocalJobs([&](const RunLocalJob& run) { return AuditInScratchFolder(options, run); });
}

}  // namespace convoy
