#include "session_manager/arbiter_thread.h"

#include <sys/eventfd.h>

#include <utility>

#include "core/errors.h"
#include "core/macros.h"

namespace convoy {

using State = RunStatus::State;

ArbiterThread::ArbiterThread(Arbiter::Seat seat, int ranks, std::unique_ptr<ControlHub> hub,
                             const Vitals& vitals, Logger& log, bool keeps_status)
    : seat_(seat),
      ranks_(ranks),
      hub_(std::move(hub)),
      vitals_(vitals),
      log_(log),
      keeps_status_(keeps_status && vitals.settings().attempt == 0),
      arbiter_(seat, ranks, vitals.settings(), *hub_, log),
      alarm_(eventfd(0, EFD_CLOEXEC)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void ArbiterThread::Run(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { eventfd_write(alarm_.get(), 1); });
  while (!arbiter_.outcome()) {
    if (stop.stop_requested()) return;
    for (const auto& event : hub_->Poll(Arbiter::kTickInterval, alarm_.get())) {
      arbiter_.Handle(event);
    }
    // A chief that was stopped and wakes up must not write over its deputy's verdict.
    if (arbiter_.dismissed() && !arbiter_.outcome()) return;
    arbiter_.Tick();
    if (seat_ == Arbiter::Seat::kChief) UpdateStatus();
  }
  const Outcome& outcome = *arbiter_.outcome();
  if (outcome.failure) log_.Error(outcome.failure->message);
  if (const absl::Status recorded = Record(outcome); !recorded.ok()) {
    log_.Warning(Prefix("The run's status is not recorded. ", recorded).message());
  }
  status_.reset();
  arbiter_.Announce();
}

void ArbiterThread::UpdateStatus() {
  if (keeps_status_ && !status_) {
    const std::filesystem::path run_dir = vitals_.settings().run_dir;
    if (run_dir.empty()) return;
    // A directory that is unusable or another job's is for the Saver to report.
    auto opened = StatusKeeper::Open(run_dir);
    keeps_status_ = opened.ok() && (*opened)->BeginAttempt(ranks_).ok();
    if (keeps_status_) status_ = *std::move(opened);
  }
  if (status_) status_->Update(arbiter_.watchdog().last_heartbeat(0));
}

absl::Status ArbiterThread::Record(const Outcome& outcome) {
  const std::filesystem::path run_dir = vitals_.settings().run_dir;
  if (seat_ == Arbiter::Seat::kDeputy && outcome.failure && !run_dir.empty()) {
    return RecordFailureAsDeputy(run_dir, *outcome.failure);
  }
  if (!status_) return absl::OkStatus();
  if (!outcome.failure)
    return status_->End(outcome.preempted ? State::kPreempted : State::kFinished);
  CONVOY_RETURN_IF_ERROR(status_->AddFailure(*outcome.failure));
  return status_->End(State::kFailed);
}

}  // namespace convoy
