// The side of the failure protocol that decides. failure_protocol.h describes the whole protocol.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "control/internal/control_channel.h"
#include "control/internal/watchdog.h"
#include "convoy/core/logger.h"
#include "core/internal/failure.h"

namespace convoy {

namespace wire {
class ControlMessage;
class Hello;
}  // namespace wire

// How an attempt ended.
struct Outcome {
  std::optional<Failure> failure;
  bool preempted = false;
};

// Judges one attempt. It takes the ranks' pulse, picks the first error, decides between a recovery
// and the end, and finds the outcome. It runs in the launcher if there is one, and else in the
// chief, with a deputy in another rank. For the one thread that polls its hub.
class Arbiter {
 public:
  enum class Seat : uint8_t {
    kLauncher,  // Hears of crashes from agents.
    kChief,
    kDeputy,  // Speaks up only if the chief's process does not.
  };

  // The time since the attempt began.
  using Timer = std::function<absl::Duration()>;

  // `hub` and `log` must outlive it. The default timer is an AwakeClock.
  Arbiter(Seat seat, int ranks, const JobSettings& settings, ControlHub& hub, Logger& log,
          Timer timer = nullptr);

  // For every event from a rank.
  void Handle(const ControlHub::Event& event);
  // After every poll, which must wait no longer than this.
  void Tick();
  static constexpr absl::Duration kTickInterval = absl::Milliseconds(25);

  // Once there is one, record it, and then call Announce.
  const std::optional<Outcome>& outcome() const { return outcome_; }
  void Announce();
  // Whether a rank has heard the outcome from the job's other arbiter.
  bool dismissed() const { return dismissed_; }

  // Ends the attempt with an error that is no rank's, unless it has failed already.
  void Fail(const absl::Status& error);

  // Asks the ranks to save and stop. Only the first call counts.
  void Preempt(absl::string_view reason);
  bool preempting() const { return grace_ends_.has_value(); }
  void AskToSave();

  // A rank's process or host has gone. Of such news that comes at once, the likeliest cause of the
  // rest becomes the verdict: that with the highest `weight`.
  void ReportLoss(Failure::Kind kind, int rank, std::string cause, int weight);

  Watchdog& watchdog() { return watchdog_; }
  absl::Duration Now() { return timer_(); }

 private:
  struct Loss {
    Failure::Kind kind;
    int rank;
    std::string cause;
    int weight;
  };

  void Greet(int peer, const wire::Hello& hello);
  void HandleFailure(const wire::ControlMessage& message);
  void Broadcast(const std::string& message);
  std::string SayVerdict() const;
  void Pulse();
  std::optional<Failure> Judge(absl::Duration now) const;
  Failure ErrorVerdict() const;
  bool NobodyWillStop() const;
  void EndWithoutSave();

  const Seat seat_;
  const int ranks_;
  const JobSettings settings_;
  ControlHub& hub_;
  Logger& log_;
  const Timer timer_;
  const absl::Time start_;
  Watchdog watchdog_;
  std::map<int, int> rank_of_peer_;
  absl::Duration next_pulse_;

  int generation_ = 0;  // How often the ranks have recovered inside their processes.
  std::optional<Failure> first_error_;  // Of this generation.
  int ranks_retrying_ = 0;
  int ranks_leaving_ = 0;
  // The error that all the ranks that are leaving have returned by themselves, if there is one.
  std::optional<Failure> common_error_;
  std::optional<absl::Duration> leaving_ends_;

  std::optional<Loss> loss_;
  std::set<int> ranks_on_lost_hosts_;
  absl::Duration loss_settles_;
  std::optional<absl::Duration> grace_ends_;
  bool ends_unfinished_ranks_ = false;
  bool dismissed_ = false;
  std::optional<Outcome> outcome_;
};

}  // namespace convoy
