// `convoy run`: makes one attempt after another, until one ends the run or another would not help.
#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/internal/environment.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/wording.h"
#include "launch/attempt.h"
#include "launch/internal/launcher.h"

namespace convoy {
namespace {

using Kind = Failure::Kind;
using State = RunStatus::State;

constexpr absl::Duration kLongestBackoff = absl::Minutes(1);

// Whether two failures are the same error at the same step. The rank is ignored, because an error
// that all ranks meet is reported by whichever rank comes first.
bool IsSameError(const Failure& a, const Failure& b) {
  return a.kind == Kind::kError && b.kind == Kind::kError && a.step && a.step == b.step &&
         a.cause == b.cause;
}

class Supervisor {
 public:
  Supervisor(const RunOptions& options, AttemptPlan plan, StatusKeeper& status)
      : options_(options),
        plan_(std::move(plan)),
        status_(status),
        output_(plan_.settings.run_dir / "logs",
                options.all_output ? JobOutput::Shown::kAll : JobOutput::Shown::kChief),
        time_limit_(absl::Now() + plan_.settings.time_limit),
        stop_time_(absl::Now() + plan_.settings.TimeToTrain()) {
    plan_.settings.grace = std::min(plan_.settings.grace, plan_.settings.time_limit / 2);
  }

  absl::StatusOr<int> Run() {
    absl::StatusOr<int> exit_code = RunAttempts();
    // No rank joins if the program is `hostname`, or is given --help or a mistyped flag. That says
    // nothing about the run, so its earlier status is put back.
    if (!any_rank_joined_ && status_.earlier().step > 0 && RunIsOurs()) {
      Record(status_.Revert());
      output_.Info("No rank joined a convoy job, so the run's status stays as it was.");
    }
    return exit_code;
  }

 private:
  absl::StatusOr<int> RunAttempts() {
    while (true) {
      if (absl::Status begun = status_.BeginAttempt(CountSlots(plan_.placement)); !begun.ok()) {
        if (failures_.empty()) return begun;
        output_.Error(begun.message());
        return GiveUp("the job cannot write in its run directory");
      }
      CONVOY_ASSIGN_OR_RETURN(const Outcome outcome, RunAttempt());
      if (!outcome.failure) return outcome.preempted ? EndPreempted() : 0;
      const Failure& verdict = *outcome.failure;
      if (const std::string why = WhyNotRetry(verdict); !why.empty()) return GiveUp(why);
      if (attempt_->told_to_stop() || absl::Now() >= stop_time_) {
        // An error comes from the program itself, and must not pass for a clean stop.
        return EndAfterFailure(/*nothing_is_lost=*/verdict.kind != Kind::kError &&
                               attempt_->SavedLastStep());
      }
      if (std::cmp_greater(failures_.size(), options_.max_restarts)) {
        return GiveUp(absl::StrCat("the limit of ", Counted(options_.max_restarts, "restart"),
                                   " is reached"));
      }
      if (!WaitToRestart(verdict)) return EndAfterFailure(/*nothing_is_lost=*/!any_rank_joined_);
      // The run directory may have changed during the pause.
      if (const std::string why = WhyNotRetry(verdict); !why.empty()) return GiveUp(why);
    }
  }

  absl::StatusOr<Outcome> RunAttempt() {
    plan_.settings.attempt = status_.status().attempts;
    plan_.settings.time_limit = time_limit_ - absl::Now();
    auto started = Attempt::Start(plan_, signals_, output_);
    if (!started.ok()) {
      status_.AddFailure({.cause = std::string(started.status().message())}).IgnoreError();
      return started.status();
    }
    // The previous attempt is kept until here, so that its mpirun can exit while the new one
    // starts.
    const std::unique_ptr<Attempt> previous = std::exchange(attempt_, *std::move(started));

    Outcome outcome = attempt_->AwaitOutcome(&status_);
    if (outcome.failure) {
      output_.Error(outcome.failure->ToString());
      failures_.push_back(*outcome.failure);
      Record(status_.AddFailure(*outcome.failure));
    } else {
      Record(status_.End(outcome.preempted ? State::kPreempted : State::kFinished));
    }
    attempt_->EndRanks(outcome);
    any_rank_joined_ |= attempt_->AnyRankJoined();
    return outcome;
  }

  // Returns why the job should not be restarted, or an empty string if another attempt may help.
  std::string WhyNotRetry(const Failure& verdict) const {
    if (!RunIsOurs()) return "the run directory is gone";
    if (verdict.forbids_restart || status_.CheckpointsAreGone())
      return "the checkpoints are no longer this job's own";
    if (attempt_->aborted()) return "the job was to end at once";
    if (ExitCode(verdict.ToStatus()) == 2) return "the usage or the input is wrong";
    if (std::any_of(failures_.begin(), failures_.end() - 1,
                    [&](const Failure& earlier) { return IsSameError(earlier, verdict); })) {
      return absl::StrCat("the same error came twice at step ", *verdict.step);
    }
    return "";
  }

  // Waits out the backoff. Returns false if the job must stop instead of restarting.
  bool WaitToRestart(const Failure& verdict) {
    // The first failure is most likely a one-off, so restart at once, unless a host has to come
    // back.
    const bool host_is_missing = verdict.kind == Kind::kLostHost && !DropHosts(verdict.lost_ranks);
    const int doublings = static_cast<int>(failures_.size()) + (host_is_missing ? 1 : -2);
    const absl::Duration pause =
        doublings < 0 ? absl::ZeroDuration()
                      : std::min(options_.backoff * std::exp2(std::min(doublings, 32)),
                                 std::max(kLongestBackoff, options_.backoff));
    output_.Info(absl::StrCat(
        "Restart ", failures_.size(), " of at most ", options_.max_restarts,
        pause > absl::ZeroDuration() ? absl::StrCat(", in ", absl::FormatDuration(pause)) : ""));
    const absl::Time end = absl::Now() + pause;
    do {
      std::vector<pollfd> interests = {{.fd = signals_.fd(), .events = POLLIN}};
      WaitForAny(interests, std::min(end, stop_time_) - absl::Now());
      const int signal = signals_.Take().value_or(SIGUSR2);
      if (signal == SIGTSTP) SuspendThisProcess();
      if ((signal != SIGUSR2 && signal != SIGTSTP) || absl::Now() >= stop_time_) return false;
    } while (absl::Now() < end);
    return true;
  }

  bool DropHosts(const std::vector<int>& lost_ranks) {
    const std::vector<std::string> hosts = HostsByRank(plan_.placement);
    HostList rest = plan_.placement;
    for (const int rank : lost_ranks) {
      std::erase_if(rest, [&](const Host& host) { return host.name == hosts[rank]; });
    }
    if (!options_.min_ranks || CountSlots(rest) < *options_.min_ranks) return false;
    plan_.placement = std::move(rest);
    output_.Info(absl::StrCat("Going on with ", Counted(CountSlots(plan_.placement), "rank"),
                              ", on ", ToString(plan_.placement)));
    return true;
  }

  // Ends a job that was told to stop, but whose last attempt failed. It exits with 75, the code for
  // a preemption, only if no step was lost, since scripts rely on that.
  int EndAfterFailure(bool nothing_is_lost) {
    if (!nothing_is_lost)
      return GiveUp("the job was to stop. The same command goes on from the last checkpoint");
    output_.Info("The failure has cost no step.");
    return EndPreempted();
  }

  int EndPreempted() {
    Record(status_.End(State::kPreempted));
    output_.Info("Stopped. The same command goes on from the last checkpoint.");
    return ExitCode(Preempted());
  }

  int GiveUp(const std::string& why) {
    Record(status_.End(State::kFailed));
    output_.Info(
        absl::StrCat("No restart, since ", why, ".",
                     RunIsOurs() ? " Logs are in " + output_.LogOf(0).parent_path().string() : ""));
    if (failures_.front().ToString() != failures_.back().ToString()) {
      output_.Info(absl::StrCat("The first failure was: ", failures_.front().ToString()));
    }
    return ExitCode(failures_.back().ToStatus());
  }

  void Record(const absl::Status& written) {
    if (written.ok() || !RunIsOurs()) return;
    output_.Warning(Prefix("status.json is not up to date. ", written).message());
  }

  bool RunIsOurs() const { return status_.CheckRunIsOurs().ok(); }

  const RunOptions& options_;
  AttemptPlan plan_;
  StatusKeeper& status_;
  Signals signals_;
  const OrphanCatcher orphans_;
  JobOutput output_;
  const absl::Time time_limit_;
  const absl::Time stop_time_;
  std::vector<Failure> failures_;
  bool any_rank_joined_ = false;
  std::unique_ptr<Attempt> attempt_;
};

}  // namespace

absl::StatusOr<int> Run(const RunOptions& options) {
  if (options.program.empty()) {
    return absl::InvalidArgumentError(
        "Name the program after --: convoy run -n 2 --run-dir DIR -- PROGRAM");
  }
  CONVOY_ASSIGN_OR_RETURN(const HostList hosts,
                          FindHosts(options.launch.hosts, options.launch.hostfile));
  const int ranks = options.ranks.value_or(CountSlots(hosts));
  if (options.min_ranks > ranks) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--min-ranks is ", *options.min_ranks, ", but the job has ", Counted(ranks, "rank"), "."));
  }
  AttemptPlan plan{.placement = Place(hosts, ranks),
                   .mpirun = {options.launch.mpirun, options.launch.mpirun_flags},
                   .orders = {.command = options.program,
                              .threads = options.threads.value_or(0),
                              .launch_id = NewLaunchId()}};
  plan.host_timeout = options.host_timeout.value_or(plan.host_timeout);
  // Resolve the program's path here, since other hosts seldom have the same PATH.
  if (const auto program = FindProgram(options.program.front())) {
    plan.orders.command.front() = *program;
  } else if (IsThisHost(hosts.front().name)) {
    return absl::NotFoundError(
        absl::StrCat("There is no program '", options.program.front(), "' to run."));
  }
  if (const auto threads =
          options.threads ? options.threads : IntFromEnvironment("OMP_NUM_THREADS")) {
    plan.orders.environment.push_back(absl::StrCat("OMP_NUM_THREADS=", *threads));
  }

  CONVOY_ASSIGN_OR_RETURN(plan.settings, JobSettings::FromEnvironment());
  JobSettings& settings = plan.settings;
  settings.run_dir = std::filesystem::absolute(options.run_dir);
  settings.job_id = NewJobId();
  settings.hang_timeout = options.hang_timeout.value_or(settings.hang_timeout);
  settings.startup_timeout = options.startup_timeout.value_or(settings.startup_timeout);
  settings.grace = options.grace.value_or(settings.grace);
  settings.time_limit =
      std::min(settings.time_limit, options.time_limit.value_or(absl::InfiniteDuration()));

  CONVOY_ASSIGN_OR_RETURN(const auto status, StatusKeeper::Open(settings.run_dir, settings.job_id));
  return Supervisor(options, std::move(plan), *status).Run();
}

}  // namespace convoy
