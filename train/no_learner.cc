#include "train/learner.h"

namespace convoy::train {

absl::StatusOr<std::unique_ptr<Learner>> AddLearner(Scaffold& /*scaffold*/,
                                                    const Flags& /*flags*/) {
  return absl::FailedPreconditionError(
      "convoy-train needs libtorch 2.10 or later, and this build has " LIBTORCH_OF_BUILD
      ". Build convoy with one, as CONVOY_TOOLCHAIN=conda ./dev build does.");
}

}  // namespace convoy::train
