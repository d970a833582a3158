#pragma once

#include <array>
#include <cstdint>

#include "convoy/collectives/communicator.h"

namespace convoy {

// Turns any one rank's wish into a decision of all. Ballots are cast after one step and counted
// after the next, by when they have long arrived, so no rank waits.
class Vote {
 public:
  enum Topic : uint8_t { kStop, kSave, kTopics };

  // With no communicator the rank decides alone, and a wish is agreed at the next count.
  explicit Vote(Communicator* communicator) : communicator_(communicator) {}

  bool is_alone() const { return communicator_ == nullptr; }

  void Wish(Topic topic) { wishes_.at(topic) = 1; }
  bool wished(Topic topic) const { return wishes_.at(topic) != 0; }

  // Every rank calls these two in turn.
  void Cast();
  absl::Status Count();

  // By the last count.
  bool agreed(Topic topic) const { return agreed_.at(topic) != 0; }

 private:
  using Ballot = std::array<uint8_t, kTopics>;

  Communicator* const communicator_;
  Ballot wishes_{};  // A wish to stop stays; a wish to save is used up.
  Ballot ballot_{};
  Ballot agreed_{};
  Work counting_;
};

}  // namespace convoy
