#include "remote/retries.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/internal/environment.h"
#include "core/internal/wording.h"

namespace convoy {

absl::Status Retries::PauseAfter(const absl::Status& error) {
  constexpr absl::Duration kFirstPause = absl::Milliseconds(100);
  constexpr absl::Duration kLongestPause = absl::Seconds(20);
  constexpr absl::Duration kTick = absl::Milliseconds(50);

  if (!absl::IsUnavailable(error)) return error;
  const int attempts =
      options_.attempts.value_or(IntFromEnvironment("AWS_MAX_ATTEMPTS").value_or(10));
  if (++failures_ >= attempts) {
    return absl::UnavailableError(absl::StrCat(error.message(), ", in ",
                                               Counted(failures_, "attempt"),
                                               ". Check the server and the network"));
  }
  // The random share keeps the ranks of a job from coming back all at once.
  std::random_device random;
  absl::Duration pause = std::min(kFirstPause * std::exp2(failures_ - 1), kLongestPause) *
                         std::uniform_real_distribution(0.5, 1.0)(random);
  for (; pause > absl::ZeroDuration(); pause -= kTick) {
    if (options_.should_stop && options_.should_stop()) {
      return absl::CancelledError(absl::StrCat("it was interrupted after ", error.message()));
    }
    absl::SleepFor(std::min(pause, kTick));
  }
  return absl::OkStatus();
}

}  // namespace convoy
