#include "convoy/hooks/monitored_training_session.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/internal/macros.h"
#include "hooks/audit.h"
#include "hooks/keep_best.h"
#include "hooks/nan_check_at_saves.h"
#include "hooks/progress.h"
#include "session_manager/internal/run_plan.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {
namespace {

// Whether the program has already added a hook with this name.
bool HasHook(const TrainingOptions& options, absl::string_view name) {
  const auto is_named = [&](const auto& hook) { return hook && hook->name() == name; };
  return std::ranges::any_of(options.hooks, is_named) ||
         std::ranges::any_of(options.chief_only_hooks, is_named);
}

void AddGuards(const Job& job, TrainingOptions& options, Hooks& hooks) {
  if (options.on_non_finite) {
    hooks.push_back(NanGuardHook(*options.on_non_finite, options.guard));
  } else if (!HasHook(options, "NanGuard")) {
    hooks.push_back(NanCheckAtSavesHook(options.save_every, options.guard.limit));
  }
  if (options.on_non_finite == OnNonFinite::kRollBack) {
    int& most = options.recovery.max_recoveries;
    most = static_cast<int>(std::clamp<int64_t>(int64_t{most} + options.guard.limit, 0, INT_MAX));
  }
  if (options.name_stragglers && job.size() > 1) hooks.push_back(StragglerHook());
}

// Returns the program's hyperparameters, and the options of the session that shape the run.
std::map<std::string, std::string> RecordedOptions(const TrainingOptions& options) {
  const auto text_of = [](const Every& every) {
    std::vector<std::string> periods;
    if (every.steps > 0) periods.push_back(absl::StrCat(every.steps));
    if (every.time > absl::ZeroDuration()) periods.push_back(absl::FormatDuration(every.time));
    return periods.empty() ? "never" : absl::StrJoin(periods, " or ");
  };
  std::map<std::string, std::string> recorded = options.hyperparameters;
  if (options.last_step) recorded.emplace("convoy.last_step", absl::StrCat(*options.last_step));
  recorded.emplace("convoy.save_every", text_of(options.save_every));
  recorded.emplace("convoy.summary_every", text_of(options.summary_every));
  return recorded;
}

void AddSummaries(TrainingOptions& options, Hooks& hooks) {
  if (!options.sinks && !options.run_dir.empty()) {
    options.sinks =
        Sinks{TensorBoardSink(options.run_dir), JsonLinesSink(options.run_dir / "metrics.jsonl")};
  }
  Sinks sinks = options.sinks.value_or(Sinks());
  sinks.insert(sinks.end(), options.extra_sinks.begin(), options.extra_sinks.end());
  if (sinks.empty()) return;
  // The progress line already shows the rate, so the step counter does not print it.
  if (!HasHook(options, "StepCounter")) {
    hooks.push_back(StepCounterHook(options.summary_every, /*print=*/false));
  }
  hooks.push_back(SummarySaverHook(std::move(sinks), options.summary_every));
}

void AddCheckpoints(Scaffold& scaffold, TrainingOptions& options, SessionOptions& session) {
  if (options.run_dir.empty()) return;
  SaverOptions saving{.run_dir = options.run_dir,
                      .keep_last = options.checkpoints.keep_last,
                      .keep_every = options.checkpoints.keep_every,
                      .tolerated_failures = options.checkpoints.tolerated_failures,
                      .mirror = options.checkpoints.mirror};
  if (options.keep_best) {
    saving.keep_best = options.keep_best->count;
    saving.higher_is_better = options.keep_best->higher_is_better;
    saving.metric_name = options.keep_best->metric;
    if (!options.keep_best->from_hook) session.hooks.push_back(KeepBestHook(*options.keep_best));
  }
  session.manager.saver = std::make_shared<Saver>(scaffold, std::move(saving));
  session.hooks.push_back(
      CheckpointSaverHook(session.manager.saver, options.save_every, options.checkpoint_listeners));
}

}  // namespace

absl::StatusOr<RecoverableSession> MonitoredTrainingSession(Scaffold& scaffold,
                                                            TrainingOptions options) {
  const bool audited = RedirectForAudit(options);
  if (options.run_dir.empty()) options.run_dir = scaffold.job().run_dir();
  if (options.run_dir.empty() && !options.checkpoints.mirror.empty()) {
    return absl::InvalidArgumentError(
        "A mirror needs a run directory. Set TrainingOptions::run_dir.");
  }
  SessionOptions session{.queue_runners = std::move(options.queue_runners),
                         .manager = {.max_wait = options.max_wait},
                         .grace_period = options.grace_period};
  Hooks& hooks = session.hooks;
  if (!options.run_dir.empty()) hooks.push_back(RunRecordHook(RecordedOptions(options)));
  for (const auto& hook : options.chief_only_hooks) hooks.push_back(ChiefOnly(hook));
  AddGuards(scaffold.job(), options, hooks);
  if (options.last_step) hooks.push_back(StopAtStepHook(*options.last_step));
  if (options.show_progress) {
    hooks.push_back(ProgressHook(options.last_step));
  } else if (scaffold.job().size() > 1) {
    hooks.push_back(SilentProgressHook());
  }
  AddSummaries(options, hooks);
  AddCheckpoints(scaffold, options, session);
  if (audited) hooks.push_back(AuditHook(session.manager.saver));
  hooks.insert(hooks.end(), options.hooks.begin(), options.hooks.end());
  return RecoverableSession::Create(scaffold, std::move(session), options.recovery);
}

absl::Status Train(Scaffold& scaffold, const AnyOp& train, TrainingOptions options) {
  const RunArgs step{.fetches = {train}};
  CONVOY_ASSIGN_OR_RETURN(const bool is_step, IsStep(scaffold.contents().graph, step));
  if (!is_step) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Op '", train.name(), "' makes no step, so training would never end. Use AddTrainOp."));
  }
  CONVOY_ASSIGN_OR_RETURN(auto session, MonitoredTrainingSession(scaffold, std::move(options)));
  while (!session.ShouldStop()) session.Run(step).IgnoreError();
  return session.Close();
}

}  // namespace convoy
