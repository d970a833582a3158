#include "control/internal/rank_states.h"

#include <algorithm>
#include <functional>
#include <tuple>

namespace convoy {
namespace {

constexpr absl::Duration kRateWindow = absl::Seconds(30);
constexpr size_t kLongestActivity = 200;

std::string ActivityOf(const Watchdog& watchdog, int rank) {
  if (!watchdog.has_joined(rank)) return "starting";
  const std::string& place = watchdog.last_heartbeat(rank).place;
  return place.empty() ? "the program's own code" : place.substr(0, kLongestActivity);
}

std::optional<int64_t> IfKnown(int64_t number) {
  return number >= 0 ? std::optional(number) : std::nullopt;
}

}  // namespace

std::vector<RankState> MostNotable(std::vector<RankState> ranks, size_t count) {
  if (ranks.size() <= count) return ranks;
  // Whole seconds keep the choice steady while all ranks are well.
  std::ranges::sort(ranks, std::greater(), [](const RankState& state) {
    const int64_t stuck_for = state.waiting ? 0 : absl::ToInt64Seconds(state.since_progress);
    return std::tuple(state.rank == 0, state.is_silent(), stuck_for, -state.rank);
  });
  ranks.resize(count);
  std::ranges::sort(ranks, {}, &RankState::rank);
  return ranks;
}

std::optional<double> StepRate::Measure(const Heartbeat& beat, absl::Time now) {
  if (!recent_steps_.empty() && recent_steps_.back().second > beat.step) recent_steps_.clear();
  if (!beat.training) return std::nullopt;
  while (recent_steps_.size() > 1 && now - recent_steps_.front().first > kRateWindow) {
    recent_steps_.pop_front();
  }
  recent_steps_.emplace_back(now, beat.step);
  const auto [then, step] = recent_steps_.front();
  if (now <= then) return std::nullopt;
  return static_cast<double>(beat.step - step) / absl::ToDoubleSeconds(now - then);
}

std::vector<RankState> RankObserver::Observe(const Watchdog& watchdog,
                                             absl::Duration attempt_time) {
  rates_.resize(watchdog.size());
  std::vector<RankState> ranks;
  ranks.reserve(watchdog.size());
  for (int rank = 0; rank < watchdog.size(); ++rank) {
    const Heartbeat& beat = watchdog.last_heartbeat(rank);
    const std::optional<double> rate = rates_[rank].Measure(beat, absl::UnixEpoch() + attempt_time);
    ranks.push_back({.rank = rank,
                     .host = watchdog.host(rank),
                     .step = IfKnown(beat.step),
                     .activity = ActivityOf(watchdog, rank),
                     .waiting = beat.waiting,
                     .steps_per_second = rate.value_or(0),
                     .resident_bytes = IfKnown(beat.resident_bytes),
                     .gpu_bytes = IfKnown(beat.gpu_bytes),
                     .since_heartbeat = attempt_time - watchdog.heard(rank).value_or(attempt_time),
                     .since_progress = attempt_time - watchdog.progressed(rank)});
  }
  return MostNotable(std::move(ranks), kMostListed);
}

}  // namespace convoy
