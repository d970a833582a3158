#pragma once

#include <array>
#include <cstdint>

#include "checkpoint/internal/training_times.h"
#include "convoy/collectives/communicator.h"
#include "convoy/core/clock.h"

namespace convoy {

// Turns any one rank's wish into a decision of all, and the chief's clock into everyone's. Ballots
// are cast after one step and counted after the next, by when they have long arrived, so no rank
// waits.
class Vote {
 public:
  enum Topic : uint8_t { kStop, kSave, kTopics };

  // Of training time, in nanoseconds.
  struct Interval {
    int64_t begin = 0;
    int64_t end = 0;
  };

  // With no communicator the rank decides alone, and a wish is agreed at the next count.
  // It keeps `times` up to date, for the checkpoints.
  Vote(Communicator* communicator, const Clock& clock, TrainingTimes& times)
      : communicator_(communicator), clock_(clock), times_(times) {}

  bool is_alone() const { return communicator_ == nullptr; }

  void Wish(Topic topic) { wishes_.at(topic) = 1; }
  bool wished(Topic topic) const { return wishes_.at(topic) != 0; }

  // Every rank calls Open, and then for each step the other three in this order: when its ops are
  // done, when its hooks have had their say, and when they have acted.
  absl::Status Open();
  absl::Status Collect();
  void Count();
  void Cast();

  // By the last count.
  bool agreed(Topic topic) const { return agreed_.at(topic) != 0; }
  // That of the last step whose time all ranks know.
  const Interval& last_interval() const { return last_interval_; }

 private:
  static constexpr size_t kTimeField = kTopics;
  using Ballot = std::array<int64_t, kTopics + 1>;

  Communicator* const communicator_;
  const Clock& clock_;
  TrainingTimes& times_;
  Ballot wishes_{};  // A wish to stop stays; a wish to save is used up.
  Ballot ballot_{};
  Ballot agreed_{};
  absl::Time step_start_;
  Interval last_interval_;
  Work counting_;
};

}  // namespace convoy
