// What the status of a run says about each rank, and how that follows from the heartbeats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "control/internal/heartbeat.h"
#include "control/internal/watchdog.h"

namespace convoy {

struct RankState {
  int rank = 0;
  std::string host;
  std::optional<int64_t> step;
  std::string activity;  // What the training thread is doing, in words.
  bool waiting = false;  // Whether it waits for other ranks, and for nothing else.
  double steps_per_second = 0;
  std::optional<int64_t> resident_bytes;
  std::optional<int64_t> gpu_bytes;  // What all processes use of the rank's GPU.
  absl::Duration since_heartbeat;
  absl::Duration since_progress;

  // Whether the rank has missed so many heartbeats that the other fields are out of date.
  bool is_silent() const { return since_heartbeat > 10 * kPulseInterval; }
};

// Returns at most `count` of the ranks, in their order: the chief, and then those that are the
// likeliest to hold up the job.
std::vector<RankState> MostNotable(std::vector<RankState> ranks, size_t count);

// Measures a rank's steps per second over the last 30 seconds. Not thread-safe.
class StepRate {
 public:
  // Returns nothing unless the rank is training, and was so at an earlier call.
  std::optional<double> Measure(const Heartbeat& beat, absl::Time now);

 private:
  std::deque<std::pair<absl::Time, int64_t>> recent_steps_;
};

// Describes the ranks of one attempt. Not thread-safe.
class RankObserver {
 public:
  // The status is rewritten several times a second, so a larger job lists only its most notable
  // ranks.
  static constexpr size_t kMostListed = 256;

  // `attempt_time` is the time that `watchdog` is given.
  std::vector<RankState> Observe(const Watchdog& watchdog, absl::Duration attempt_time);

 private:
  std::vector<StepRate> rates_;
};

}  // namespace convoy
