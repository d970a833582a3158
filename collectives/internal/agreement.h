// Lets all ranks go through a piece of work together, such as a save, and end it with one outcome.
//
// An error here does not by itself fail the job: every rank gets the same one back, and its caller
// may tolerate it, as with a full disk. Whoever gives up hands it to JobServices::ReportFailure.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "convoy/collectives/communicator.h"
#include "core/internal/macros.h"

namespace convoy {

// Parses one protobuf message from each rank.
template <typename Message>
absl::StatusOr<std::vector<Message>> ParseEach(const std::vector<std::string>& encoded) {
  std::vector<Message> messages(encoded.size());
  for (size_t rank = 0; rank < encoded.size(); ++rank) {
    if (messages[rank].ParseFromString(encoded[rank])) continue;
    return absl::InternalError("A message from rank " + std::to_string(rank) +
                               " cannot be read. Run the same build of the program on every host.");
  }
  return messages;
}

// A series of points at which all ranks learn whether any has failed. A rank that fails goes to its
// next point, and ends the series for all ranks at whichever point they are.
class Agreement {
 public:
  explicit Agreement(Communicator& communicator) : communicator_(communicator) {}

  Communicator& communicator() const { return communicator_; }

  // Returns every rank's `payload`, or else, now and from now on, the lowest rank's error. Ranks
  // that are not all `doing` the same, such as "saving step 7", get an error that says so.
  absl::StatusOr<std::vector<std::string>> Exchange(absl::string_view doing,
                                                    const absl::Status& own,
                                                    absl::string_view payload);

  // These do the same with no payload, with a number, and with a protobuf message.
  absl::Status Agree(absl::string_view doing, const absl::Status& own) {
    return Exchange(doing, own, {}).status();
  }
  absl::StatusOr<std::vector<int64_t>> ExchangeNumbers(absl::string_view doing,
                                                       const absl::Status& own, int64_t number);
  template <typename Message>
  absl::StatusOr<std::vector<Message>> ExchangeMessages(absl::string_view doing,
                                                        const absl::Status& own,
                                                        const Message& message) {
    CONVOY_ASSIGN_OR_RETURN(const auto encoded, Exchange(doing, own, message.SerializeAsString()));
    return ParseEach<Message>(encoded);
  }

 private:
  Communicator& communicator_;
  absl::Status ended_with_;
};

}  // namespace convoy
