#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/sources.h"
#include "control/internal/run_status.h"
#include "core/internal/macros.h"
#include "core/internal/wording.h"

namespace convoy {
namespace {

constexpr size_t kFailuresShown = 10;
constexpr absl::Duration kStale = absl::Seconds(5);

std::string Rounded(absl::Duration time) {
  if (time < absl::Milliseconds(100)) return "0s";
  const absl::Duration unit = time < absl::Minutes(1) ? absl::Milliseconds(100) : absl::Seconds(1);
  return absl::FormatDuration(absl::Trunc(time, unit));
}

void PrintRow(absl::string_view label, absl::string_view text) {
  std::cout << absl::StrFormat("%-12s%s\n", label, text);
}

void PrintUnusedHosts(const std::vector<RunStatus::UnusedHost>& hosts) {
  using HostState = RunStatus::UnusedHost::State;
  std::vector<std::string> spares;
  for (const auto& [name, state, reason] : hosts) {
    if (state == HostState::kSpare) {
      spares.push_back(name);
    } else {
      PrintRow(state == HostState::kMissing ? "Missing" : "Left out",
               absl::StrCat(name, ": ", reason));
    }
  }
  if (!spares.empty()) PrintRow("Spares", absl::StrJoin(spares, ", "));
}

void Print(const RunStatus& status, std::optional<int64_t> checkpoint_step) {
  const bool running = status.state == RunStatus::State::kRunning;
  const absl::Duration age = absl::Now() - status.updated;
  // The status goes stale when the job is suspended, for example.
  const bool is_stale = running && age > kStale;
  PrintRow("State",
           absl::StrCat(NameOf(status.state), is_stale ? ", last heard of" : "",
                        running && !is_stale ? "" : " " + Rounded(age) + " ago", ", attempt ",
                        status.attempts, ", ", Counted(status.ranks, "rank")));
  PrintRow("Step", absl::StrCat(status.step,
                                status.steps_per_second > 0 && !is_stale
                                    ? absl::StrFormat(", %.4g steps/s", status.steps_per_second)
                                    : ""));
  PrintRow("Checkpoint", checkpoint_step ? absl::StrCat("step ", *checkpoint_step) : "none");
  const double share =
      absl::FDivDuration(status.kept_time, std::max(status.wall_time, absl::Milliseconds(1)));
  PrintRow("Time", absl::StrFormat("%s, %.0f%% of it in steps that were kept",
                                   Rounded(status.wall_time), 100 * std::min(share, 1.0)));

  if (status.lost_steps > 0) PrintRow("Lost", Counted(status.lost_steps, "step"));
  PrintUnusedHosts(status.unused_hosts);

  const size_t count = status.failures.size();
  PrintRow("Failures", count == 0 ? "none"
                                  : absl::StrCat(status.failure_count,
                                                 count > kFailuresShown ? "; the last:" : ""));
  for (size_t i = count - std::min(count, kFailuresShown); i < count; ++i) {
    const auto& [attempt, verdict] = status.failures[i];
    std::cout << "  attempt " << attempt << ", " << NameOf(verdict.kind) << ": "
              << absl::StrReplaceAll(verdict.ToString(), {{"\n", "\n  "}}) << '\n';
  }
}

}  // namespace

absl::StatusOr<int> ShowStatus(const StatusOptions& options) {
  absl::StatusOr<RunStatus> status = ReadRunStatus(options.run_dir);
  if (absl::IsNotFound(status.status())) {
    return absl::NotFoundError(absl::StrCat("No job has run in ", options.run_dir,
                                            ": it has no status.json. Name a run directory."));
  }
  CONVOY_RETURN_IF_ERROR(status.status());
  std::optional<int64_t> checkpoint_step;
  if (const auto checkpoints = RunCheckpoints(options.run_dir); !checkpoints.empty()) {
    checkpoint_step = checkpoints.rbegin()->first;
    // A training loop without a session reports no steps, so use the step of its last checkpoint.
    if (status->step == 0) status->step = *checkpoint_step;
  }
  if (options.json) {
    std::cout << status->ToJson(std::make_optional(checkpoint_step)) << '\n';
  } else {
    Print(*status, checkpoint_step);
  }
  return 0;
}

}  // namespace convoy
