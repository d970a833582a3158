#include "convoy/session_manager/saver.h"

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checkpoint/checkpoint_source.h"
#include "convoy/session_manager/scaffold.h"
#include "core/errors.h"
#include "core/macros.h"
#include "session_manager/agreement.h"
#include "session_manager/background_save.h"
#include "session_manager/gpu_copies.h"
#include "session_manager/internals.h"
#include "session_manager/job_runtime.h"
#include "session_manager/resume.h"
#include "session_manager/rounding_settings.h"
#include "session_manager/run_access.h"

namespace convoy {
namespace {

absl::Status CheckOptions(const SaverOptions& options) {
  if (options.run_dir.empty()) return absl::InvalidArgumentError("A Saver needs a run_dir");
  if (options.keep_last < 0 || options.keep_every.steps < 0 || options.keep_best < 0 ||
      options.keep_every.time < absl::ZeroDuration() || options.tolerated_failures < 0) {
    return absl::InvalidArgumentError("No count or period in SaverOptions may be negative");
  }
  return absl::OkStatus();
}

}  // namespace

class Saver::Impl {
 public:
  Impl(Scaffold& scaffold, SaverOptions options)
      : scaffold_(scaffold),
        job_(scaffold.job()),
        options_(std::move(options)),
        run_(job_, options_.run_dir) {
    vitals().set_runs_own_loop(true);
    RuntimeOf(job_).AwaitAtFinish(await_at_finish_);
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (const absl::Status lost = WaitForUnseenError(); !lost.ok())
      RuntimeOf(job_).ReportFailure(lost);
  }

  const std::filesystem::path& run_dir() const { return options_.run_dir; }

  bool HasCheckpoint() const {
    const auto checkpoints = ListCheckpoints(run_.files, options_.run_dir);
    return checkpoints.ok() && !checkpoints->empty();
  }

  absl::StatusOr<std::optional<int64_t>> Restore() {
    const ActivityScope scope(activity(), Activity::kRestore, "restoring a checkpoint");
    vitals().set_runs_own_loop(false);  // A preemption loses nothing until training goes on.
    absl::Status previous = WaitWithTolerance();
    // It was lost to the failure that this restore recovers from.
    if (IsRetryable(previous)) previous = absl::OkStatus();
    CONVOY_RETURN_IF_ERROR(Agreement(job_.communicator()).Agree("restoring", previous));
    // Before a recovery, the job's failure may have stopped the ranks at different points.
    failures_in_a_row_ = 0;
    CONVOY_RETURN_IF_ERROR(Open());
    CONVOY_ASSIGN_OR_RETURN(durable_step_, Resume(scaffold_, run_, buffer_));
    ReturnToLoop();
    return durable_step_;
  }

  bool SaveRequested() {
    if (vitals().in_monitored_session()) return false;
    const bool asked_to_save = vitals().TakeSaveRequest();
    uint8_t requested = vitals().CheckPreemption() || asked_to_save ? 1 : 0;
    const absl::Status agreed =
        job_.communicator()
            .AllReduce(requested, {.op = ReduceOp::kMax, .label = "SaveRequested"})
            .Wait();
    return !agreed.ok() || requested != 0;  // Save meets the same failure, and returns it.
  }

  absl::Status Save(int64_t step, std::optional<double> metric) {
    const ActivityScope scope(activity(), Activity::kSave, "saving a checkpoint");
    vitals().set_runs_own_loop(true);
    CONVOY_RETURN_IF_ERROR(BeginSave(step, metric));
    vitals().SetCurrentCheckpoint(run_.paths.Committed(step));
    CONVOY_ASSIGN_OR_RETURN(const bool stops, AgreeToStop());
    if (stops) return FinishLastSave(step);
    ReturnToLoop();
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<int64_t>> SetAsideAfter(int64_t step) {
    if (!opened_) CONVOY_RETURN_IF_ERROR(Open());
    absl::Status status = WaitWithTolerance();
    absl::StatusOr<std::optional<int64_t>> left = std::optional<int64_t>();
    if (status.ok() && run_.directory) left = run_.directory->SetAsideAfter(step);
    status.Update(left.status());
    CONVOY_ASSIGN_OR_RETURN(const auto steps,
                            Agreement(job_.communicator())
                                .Exchange("setting checkpoints aside", status,
                                          left.ok() && *left ? absl::StrCat(**left) : ""));
    durable_step_.reset();
    if (!steps.front().empty()) durable_step_ = std::stoll(steps.front());
    return durable_step_;
  }

  absl::Status Poll() {
    absl::Status status = save_ ? Tolerate(save_->Poll()) : absl::OkStatus();
    error_was_polled_ |= !status.ok();
    return status;
  }

  absl::Status Wait() {
    if (!save_) return absl::OkStatus();
    absl::Status outcome = save_->Wait();
    save_.reset();
    if (outcome.ok()) durable_step_ = pending_step_;
    failures_in_a_row_ = outcome.ok() ? 0 : failures_in_a_row_ + 1;
    return outcome;
  }

  std::optional<int64_t> latest_step() const { return save_ ? pending_step_ : durable_step_; }

  void KeepUntilFirstSave(std::shared_ptr<void> state) { initial_state_ = std::move(state); }

 private:
  ActivityTracker& activity() const { return RuntimeOf(job_).activity(); }
  Vitals& vitals() const { return RuntimeOf(job_).vitals(); }

  absl::Status Open() {
    CONVOY_RETURN_IF_ERROR(MarkLocated(CheckOptions(options_)));
    CONVOY_RETURN_IF_ERROR(run_.Open(job_));
    opened_ = true;
    return absl::OkStatus();
  }

  absl::Status BeginSave(int64_t step, std::optional<double> metric) {
    if (!opened_) CONVOY_RETURN_IF_ERROR(Open());
    absl::Status status = WaitWithTolerance();
    if (step < 0) status.Update(absl::InvalidArgumentError("Cannot save a negative step"));
    std::optional<Snapshot> snapshot;
    if (status.ok() && step != durable_step_) {
      initial_state_.reset();  // First, so that there is never more than one copy of the state.
      status = Capture(step, snapshot);
    }
    Agreement ranks(job_.communicator());
    const std::string doing = absl::StrCat("saving step ", step);
    CONVOY_ASSIGN_OR_RETURN(const auto settings,
                            ranks.Exchange(doing, status, EncodeRankSetting(job_)));
    if (!snapshot) return absl::OkStatus();
    CONVOY_ASSIGN_OR_RETURN(const bool again, copies_.FindMoreLargeOnes(ranks, *snapshot));
    if (again) {
      // The GPU may still be writing to the pinned memory that the second snapshot takes over.
      status = snapshot->AwaitCopies(*RuntimeOf(job_).failure());
      CONVOY_RETURN_IF_ERROR(ranks.Agree(doing, status.ok() ? Capture(step, snapshot) : status));
    }

    Manifest manifest{.step = step,
                      .time = job_.clock().Now(),
                      .run_start = run_.run_start,
                      .metric = metric,
                      .metric_name = metric ? options_.metric_name : "",
                      .training_times = RuntimeOf(job_).training_times(),
                      .transport = job_.communicator().transport(),
                      .settings = RoundingSettings(scaffold_),
                      .ranks = DecodeRankSettings(settings)};
    save_.emplace(job_, run_, *std::move(snapshot), std::move(manifest), Retention(), copies_);
    pending_step_ = step;
    warned_ = error_was_polled_ = false;
    return absl::OkStatus();
  }

  // Whether a preemption has come to a loop without a session, on any rank.
  absl::StatusOr<bool> AgreeToStop() {
    if (vitals().in_monitored_session()) return false;
    uint8_t stops = vitals().preempting() ? 1 : 0;
    CONVOY_RETURN_IF_ERROR(
        job_.communicator().AllReduce(stops, {.op = ReduceOp::kMax, .label = "preemption"}).Wait());
    return stops != 0;
  }

  absl::Status FinishLastSave(int64_t step) {
    JobRuntime& runtime = RuntimeOf(job_);
    vitals().AskToPreempt();
    vitals().CheckPreemption();
    vitals().set_runs_own_loop(false);
    runtime.ShareVitals();
    const absl::Status saved = Wait();
    ReturnToLoop();  // It may ignore the result, and go on.
    CONVOY_RETURN_IF_ERROR(saved);
    runtime.MarkPreempted();
    if (job_.is_chief()) job_.log().Info(absl::StrCat("Preempted at step ", step));
    return Preempted();
  }

  void ReturnToLoop() {
    vitals().set_runs_own_loop(true);
    RuntimeOf(job_).ShareVitalsIfPreempting();
  }

  absl::Status Capture(int64_t step, std::optional<Snapshot>& snapshot) {
    CONVOY_ASSIGN_OR_RETURN(snapshot, Snapshot::Capture(scaffold_, buffer_,
                                                        {.writers = run_.shared ? job_.size() : 1,
                                                         .step = step,
                                                         .pinned = &pinned_,
                                                         .on_every_rank = copies_.large_ones()}));
    return absl::OkStatus();
  }

  // For a last save that the program has not waited for, which must not fail in silence.
  absl::Status WaitForUnseenError() {
    absl::Status outcome = Wait();
    return error_was_polled_ ? absl::OkStatus() : outcome;
  }

  absl::Status WaitWithTolerance() {
    if (!save_) return absl::OkStatus();
    absl::Status status = Tolerate(save_->Wait());
    Wait().IgnoreError();
    return status;
  }

  // Turns the outcome of the pending save into a warning, if the options say so.
  absl::Status Tolerate(absl::Status outcome) {
    if (!IsStorageFailure(outcome) || failures_in_a_row_ >= options_.tolerated_failures) {
      return outcome;
    }
    if (job_.is_chief() && !std::exchange(warned_, true)) {
      job_.log().Warning(absl::StrCat(outcome.message(), " Training goes on."));
    }
    return absl::OkStatus();
  }

  RetentionPolicy Retention() const {
    return {.keep_last = options_.keep_last,
            .keep_every_steps = options_.keep_every.steps,
            .keep_every = options_.keep_every.time,
            .keep_best = options_.keep_best,
            .higher_is_better = options_.higher_is_better,
            .metric_name = options_.metric_name};
  }

  Scaffold& scaffold_;
  Job& job_;
  const SaverOptions options_;
  RunAccess run_;
  const std::shared_ptr<std::function<absl::Status()>> await_at_finish_ =
      std::make_shared<std::function<absl::Status()>>([this] { return WaitForUnseenError(); });
  bool opened_ = false;
  std::shared_ptr<void> initial_state_;
  PageBuffer buffer_;
  PinnedBuffer pinned_;
  std::optional<int64_t> durable_step_;
  int failures_in_a_row_ = 0;
  DifferingCopies copies_{job_.log()};

  // The save that has not been waited for. Last, since its thread uses the members above.
  int64_t pending_step_ = 0;
  bool warned_ = false;
  bool error_was_polled_ = false;
  std::optional<BackgroundSave> save_;
};

Saver::Saver(Scaffold& scaffold, SaverOptions options)
    : impl_(std::make_unique<Impl>(scaffold, std::move(options))) {}

Saver::~Saver() = default;

const std::filesystem::path& Saver::run_dir() const { return impl_->run_dir(); }

bool Saver::HasCheckpoint() const { return impl_->HasCheckpoint(); }

absl::StatusOr<std::optional<int64_t>> Saver::Restore() { return impl_->Restore(); }

bool Saver::SaveRequested() { return impl_->SaveRequested(); }

absl::Status Saver::Save(int64_t step, std::optional<double> metric) {
  return impl_->Save(step, metric);
}

absl::StatusOr<std::optional<int64_t>> SetAsideAfter(Saver& saver, int64_t step) {
  return saver.impl_->SetAsideAfter(step);
}

absl::Status Saver::Poll() { return impl_->Poll(); }

absl::Status Saver::Wait() { return impl_->Wait(); }

std::optional<int64_t> Saver::latest_step() const { return impl_->latest_step(); }

void Saver::KeepUntilFirstSave(std::shared_ptr<void> initial_state) {
  impl_->KeepUntilFirstSave(std::move(initial_state));
}

}  // namespace convoy
