// The vote by which the ranks agree, after each step, on stopping, saving and the training time.
#pragma once

#include <array>
#include <cstdint>

#include "checkpoint/internal/training_times.h"
#include "convoy/collectives/communicator.h"
#include "convoy/core/clock.h"

namespace convoy {

// Turns a request from any one rank into a decision of all ranks, and gives all of them the chief's
// training time. Ballots are cast after one step and counted after the next. By then they have long
// arrived, so no rank waits for them.
class Vote {
 public:
  enum Topic : uint8_t { kStop, kSave, kTopics };

  // An interval of training time, in nanoseconds.
  struct Interval {
    int64_t begin = 0;
    int64_t end = 0;
  };

  // If `communicator` is null, the rank decides alone, and a request is agreed at the next Count.
  // The vote keeps `times` up to date, for checkpoints to store.
  Vote(Communicator* communicator, const Clock& clock, TrainingTimes& times)
      : communicator_(communicator), clock_(clock), times_(times) {}

  bool is_alone() const { return communicator_ == nullptr; }

  void Wish(Topic topic) { wishes_.at(topic) = 1; }
  bool wished(Topic topic) const { return wishes_.at(topic) != 0; }

  // Every rank calls Open once. Then, in each step, it calls Collect when the ops have run, Count
  // after the hooks' AfterRun, and Cast after the hooks have acted on the result.
  absl::Status Open();
  absl::Status Collect();
  void Count();
  void Cast();

  // Returns whether the last Count found that some rank has requested `topic`.
  bool agreed(Topic topic) const { return agreed_.at(topic) != 0; }
  // Returns the interval of the latest step whose time all ranks know.
  const Interval& last_interval() const { return last_interval_; }

 private:
  static constexpr size_t kTimeField = kTopics;
  using Ballot = std::array<int64_t, kTopics + 1>;

  Communicator* const communicator_;
  const Clock& clock_;
  TrainingTimes& times_;
  // A request to stop is permanent. A request to save is cleared once it has been voted on.
  Ballot wishes_{};
  Ballot ballot_{};
  Ballot agreed_{};
  absl::Time step_start_;
  Interval last_interval_;
  Work counting_;
};

}  // namespace convoy
