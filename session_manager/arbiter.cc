#include "session_manager/arbiter.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "collectives/fabric.h"
#include "core/awake_clock.h"
#include "core/errors.h"
#include "core/this_host.h"

namespace convoy {
namespace {

// Time for the other ranks to say where they are, and for the news of a first cause to catch up.
constexpr absl::Duration kSettlingTime = absl::Milliseconds(50);
// Keeps the deputy from speaking before a chief that is alive.
constexpr absl::Duration kDeputyMargin = absl::Seconds(1);

constexpr const char* kOwnLoopRemedy =
    " Any steps since the last Saver::Save are lost. A loop without a session should ask "
    "Saver::SaveRequested after each step, and return what Save returns.";

}  // namespace

Arbiter::Arbiter(Seat seat, int ranks, const JobSettings& settings, ControlHub& hub, Logger& log,
                 Timer timer)
    : seat_(seat),
      ranks_(ranks),
      settings_(settings),
      hub_(hub),
      log_(log),
      timer_(timer ? std::move(timer) : [clock = AwakeClock()]() mutable { return clock.Now(); }),
      start_(absl::Now()),
      watchdog_(ranks, settings, HostName()) {}

void Arbiter::Handle(const ControlHub::Event& event) {
  const auto known = rank_of_peer_.find(event.peer);
  if (!event.message) {
    if (known == rank_of_peer_.end()) return;
    if (seat_ == Seat::kChief || (seat_ == Seat::kDeputy && known->second == 0)) {
      ReportLoss(Verdict::Kind::kCrash, known->second, "the process ended before the job did.", 0);
    }
    rank_of_peer_.erase(known);
    return;
  }
  ControlMessage message(*event.message);
  if (known == rank_of_peer_.end()) {
    if (message.type() == Say::kHello) Greet(event.peer, message);
    return;
  }
  const int rank = known->second;
  if (message.type() == Say::kHeartbeat) {
    watchdog_.Hear(rank, message.Next<Heartbeat>(), Now());
    if (watchdog_.last_heartbeat(rank).preempting) Preempt(absl::StrCat("A signal to rank ", rank));
  } else if (message.type() == Say::kGoodbye) {
    dismissed_ = seat_ != Seat::kLauncher;
  } else if (message.type() == Say::kFinished) {
    if (!outcome_) outcome_ = {.preempted = message.Next<bool>()};
  } else if (!outcome_ && message.Next<int>() == round_) {
    HandleFailure(message);
  }
}

void Arbiter::Greet(int peer, ControlMessage& hello) {
  const int version = hello.Next<int>();
  const int rank = hello.Next<int>();
  if (version != kControlVersion && !outcome_) {
    outcome_ = {Verdict{.message = "The program was built with another version of convoy than "
                                   "what launched it. Use the convoy command of its own version.",
                        .code = absl::StatusCode::kFailedPrecondition}};
  }
  if (version != kControlVersion || rank < 0 || rank >= ranks_) return;
  rank_of_peer_[peer] = rank;
  watchdog_.SetHost(rank, hello.Next<std::string>());
  // What it has missed.
  if (preempting()) hub_.Send(peer, Pack(Say::kPreempt));
  if (!encoded_error_.empty()) hub_.Send(peer, Pack(Say::kVerdict, encoded_error_));
  if (leaving_ends_) hub_.Send(peer, Pack(Say::kNoRetry));
}

void Arbiter::HandleFailure(ControlMessage& message) {
  if (message.type() == Say::kFailed && encoded_error_.empty()) {
    encoded_error_ = message.Next<std::string>();
    Broadcast(Pack(Say::kVerdict, encoded_error_));
  } else if (message.type() == Say::kWantsToRetry && ++ranks_retrying_ == ranks_ &&
             !leaving_ends_) {
    Broadcast(Pack(Say::kRetry));
    ++round_;
    encoded_error_.clear();
    ranks_retrying_ = 0;
  } else if (message.type() == Say::kLeaving) {
    const auto text = message.Next<std::string>();
    if (++ranks_leaving_ == 1) {
      common_text_ = text;
      leaving_ends_ = Now() + kLeavingGrace;
      Broadcast(Pack(Say::kNoRetry));
    }
    if (text != common_text_) common_text_.clear();
  }
}

void Arbiter::Tick() {
  const absl::Duration now = Now();
  if (now >= next_pulse_) Pulse();
  if (outcome_ || dismissed_) return;
  if (absl::Now() - start_ >= settings_.TimeToTrain()) Preempt("The time limit is near");
  if (auto verdict = Judge(now)) {
    outcome_ = {std::move(verdict)};
  } else if (NobodyWillStop()) {
    EndWithoutSave();
  }
}

void Arbiter::EndWithoutSave() {
  for (int rank = 0; rank < ranks_; ++rank) {
    const Heartbeat& beat = watchdog_.last_heartbeat(rank);
    if (!beat.training && beat.step_time == beat.saved_step_time) continue;
    Fail(absl::CancelledError(
        "The job was stopped, and its last steps are lost, since its session does not save on a "
        "signal. Train with MonitoredTrainingSession and a run directory, or call Saver::Save in "
        "the loop."));
    return;
  }
  log_.Info("No session is running, so the job ends now, with no further save");
  outcome_ = {.preempted = true};
  ends_unfinished_ranks_ = true;
}

// Goes by heartbeats that were made after the news of the preemption.
bool Arbiter::NobodyWillStop() const {
  if (!preempting() || loss_ || !encoded_error_.empty()) return false;
  for (int rank = 0; rank < ranks_; ++rank) {
    const Heartbeat& beat = watchdog_.last_heartbeat(rank);
    if (watchdog_.has_joined(rank) && (!beat.preempting || beat.heeds_preemption || beat.saving)) {
      return false;
    }
  }
  return !rank_of_peer_.empty();
}

std::optional<Verdict> Arbiter::Judge(absl::Duration now) const {
  const bool has_error = !encoded_error_.empty();
  const absl::Status error = has_error ? DecodeStatus(encoded_error_) : absl::OkStatus();
  // A rank that fails or hangs while it unwinds from a final error is not the cause.
  const bool error_is_cause = has_error && (leaving_ends_ || !IsRetryable(error)) &&
                              !absl::StrContains(error.message(), kMpiFailed) &&
                              !absl::StrContains(error.message(), kNcclLostPeer);
  std::optional<Verdict> verdict;
  if (loss_) {
    if (now < loss_settles_) return std::nullopt;
    verdict = watchdog_.Blame(loss_->kind, loss_->rank, loss_->cause);
    verdict->lost_ranks.assign(ranks_on_lost_hosts_.begin(), ranks_on_lost_hosts_.end());
  } else if (seat_ == Seat::kDeputy) {
    verdict = watchdog_.CheckSilence(now, kDeputyMargin);
  } else if (leaving_ends_ &&
             (ranks_leaving_ == ranks_ || (now >= *leaving_ends_ && !watchdog_.AnyIsSaving()))) {
    return ErrorVerdict();
  } else if (grace_ends_ && now >= *grace_ends_) {
    verdict = watchdog_.BlameSlowest(
        absl::StrCat("the job has not saved and stopped within its grace time of ",
                     absl::FormatDuration(settings_.grace), ". If it is only slow, raise that.",
                     watchdog_.last_heartbeat(0).runs_own_loop ? kOwnLoopRemedy : ""));
  } else {
    verdict = watchdog_.Check(now);
  }
  return verdict && error_is_cause ? ErrorVerdict() : verdict;
}

Verdict Arbiter::ErrorVerdict() const {
  const absl::Status error = DecodeStatus(encoded_error_);
  // An error that every rank ran into by itself, such as a bad flag, is no one rank's fault.
  const bool unanimous = ranks_leaving_ == ranks_ && !common_text_.empty();
  Verdict verdict{.message = unanimous ? common_text_ : std::string(error.message()),
                  .code = error.code()};
  if (const auto location = LocationOf(error)) {
    verdict.rank = location->rank;
    verdict.host = location->host;
    verdict.step = location->step;
  }
  return verdict;
}

void Arbiter::Announce() {
  absl::Status status = ends_unfinished_ranks_ ? Preempted() : absl::OkStatus();
  if (outcome_->failure) status = MarkLocated(outcome_->failure->status());
  Broadcast(Pack(Say::kOver, EncodeStatus(status)));
}

void Arbiter::Fail(const absl::Status& error) {
  if (outcome_ && outcome_->failure) return;
  outcome_ = {Verdict{.message = std::string(error.message()), .code = error.code()}};
}

void Arbiter::Preempt(absl::string_view reason) {
  if (preempting() || outcome_ || seat_ == Seat::kDeputy) return;
  grace_ends_ = Now() + settings_.grace;
  log_.Info(absl::StrCat(reason, ": saving and stopping, within ",
                         absl::FormatDuration(settings_.grace)));
  Broadcast(Pack(Say::kPreempt));
}

// One rank's wish is enough; several could be agreed at different steps.
void Arbiter::AskToSave() {
  for (const auto& [peer, rank] : rank_of_peer_) {
    if (rank == 0) hub_.Send(peer, Pack(Say::kSave));
  }
}

void Arbiter::ReportLoss(Verdict::Kind kind, int rank, std::string cause, int weight) {
  if (!loss_) {
    loss_settles_ = Now() + kSettlingTime;
    next_pulse_ = Now() + kSettlingTime / 4;
  }
  if (kind == Verdict::Kind::kLostHost) ranks_on_lost_hosts_.insert(rank);
  if (!loss_ || weight > loss_->weight) loss_ = {kind, rank, std::move(cause), weight};
}

// The chief last: once it hears that the job is over, its process may end.
void Arbiter::Broadcast(const std::string& message) {
  for (const bool chief : {false, true}) {
    for (const auto& [peer, rank] : rank_of_peer_) {
      if ((rank == 0) == chief) hub_.Send(peer, message);
    }
  }
}

void Arbiter::Pulse() {
  next_pulse_ = Now() + kPulseInterval;
  for (const auto& [peer, rank] : rank_of_peer_) {
    hub_.Send(peer, Pack(Say::kPulse, watchdog_.SilenceLimit(rank)));
  }
}

}  // namespace convoy
