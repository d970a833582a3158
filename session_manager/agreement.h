#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "convoy/collectives/communicator.h"

namespace convoy {

// A series of points at which all ranks learn whether any has failed. A rank that fails goes to its
// next point, and ends the series for all at whichever point they are.
class Agreement {
 public:
  explicit Agreement(Communicator& communicator) : communicator_(communicator) {}

  Communicator& communicator() const { return communicator_; }

  // Returns every rank's `payload`, or else, now and from now on, the lowest rank's error. Ranks
  // that are not all `doing` the same, such as "saving step 7", get an error that says so.
  absl::StatusOr<std::vector<std::string>> Exchange(absl::string_view doing,
                                                    const absl::Status& own,
                                                    absl::string_view payload);

  absl::Status Agree(absl::string_view doing, const absl::Status& own) {
    return Exchange(doing, own, {}).status();
  }

 private:
  Communicator& communicator_;
  absl::Status failure_;
};

}  // namespace convoy
