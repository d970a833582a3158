#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "control/internal/heartbeat.h"
#include "control/internal/job_settings.h"
#include "core/internal/failure.h"

namespace convoy {

// Works out from heartbeats which rank, if any, holds up the job. It has no clock, thread or
// socket: times count from the start of the attempt.
class Watchdog {
 public:
  // `settings` hold for a rank until it has sent its own. `host` is where the heartbeats arrive.
  Watchdog(int ranks, const JobSettings& settings, std::string host);

  void SetHost(int rank, std::string host) { ranks_[rank].host = std::move(host); }
  const std::string& host(int rank) const { return ranks_[rank].host; }
  void Hear(int rank, Heartbeat beat, absl::Duration now);
  // An agent answers for the rank's host, even while the rank is stopped or has not yet joined.
  void HearAgent(int rank, bool rank_is_stopped, absl::Duration now);

  const Heartbeat& last_heartbeat(int rank) const { return ranks_[rank].beat; }
  bool has_joined(int rank) const { return ranks_[rank].heard.has_value(); }
  bool AnyIsSaving() const;
  // How long the rank may be silent.
  absl::Duration SilenceLimit(int rank) const;

  std::optional<Failure> Check(absl::Duration now) const;
  // Only for ranks that do not answer.
  std::optional<Failure> CheckSilence(absl::Duration now, absl::Duration margin = {}) const;

  // A verdict that says where the rank last was, and then gives `cause`.
  Failure Blame(Failure::Kind kind, int rank, absl::string_view cause) const;
  // One for the working rank whose last progress is the oldest.
  Failure BlameSlowest(absl::string_view cause) const;

 private:
  struct Rank {
    std::string host;
    Heartbeat beat;
    std::optional<absl::Duration> heard;
    absl::Duration progressed;
    std::optional<absl::Duration> agent_heard;
    std::optional<absl::Duration> stopped_since;

    absl::Duration Silence(absl::Duration now) const;
    absl::Duration ProgressLimit() const;
  };

  int size() const { return static_cast<int>(ranks_.size()); }
  Failure BlameSilent(int rank, absl::Duration now) const;
  std::optional<Failure> CheckProgress(absl::Duration now) const;
  std::optional<Failure> CheckDeadlock(absl::Duration now) const;
  std::string ListHosts(const std::vector<int>& ranks) const;

  const std::string host_;
  std::vector<Rank> ranks_;
};

}  // namespace convoy
