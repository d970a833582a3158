// Runs jobs on this host alone, for tools such as `convoy audit` that run a program several times.
#include "core/internal/macros.h"
#include "launch/attempt.h"
#include "launch/internal/launcher.h"

namespace convoy {
namespace {

absl::Status RunOnce(const LocalJob& job, Signals& signals) {
  AttemptPlan plan{.placement = {{"localhost", job.ranks}},
                   .orders = {.command = job.program,
                              .environment = job.environment,
                              .launch_id = NewLaunchId()},
                   .saves_on_signal = false};
  CONVOY_ASSIGN_OR_RETURN(plan.settings, JobSettings::FromEnvironment());
  plan.settings.run_dir = job.run_dir;
  JobOutput output({}, JobOutput::Shown::kChiefOnStderr);
  CONVOY_ASSIGN_OR_RETURN(const auto attempt, Attempt::Start(plan, signals, output));
  const Outcome outcome = attempt->AwaitOutcome(nullptr);
  attempt->EndRanks(outcome);
  if (attempt->told_to_stop() || outcome.preempted) return absl::CancelledError("Interrupted.");
  if (!outcome.failure) return absl::OkStatus();
  return absl::FailedPreconditionError("The program failed: " + outcome.failure->ToString());
}

}  // namespace

absl::StatusOr<int> WithLocalJobs(
    const std::function<absl::StatusOr<int>(const RunLocalJob&)>& body) {
  Signals signals;
  const OrphanCatcher orphans;
  return body([&](const LocalJob& job) { return RunOnce(job, signals); });
}

}  // namespace convoy
