#include "control/internal/job_settings.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/internal/environment.h"

namespace convoy {
namespace {

constexpr const char* kRunDir = "CONVOY_RUN_DIR";
constexpr const char* kAttempt = "CONVOY_ATTEMPT";
constexpr const char* kJobId = "CONVOY_JOB_ID";
constexpr const char* kMirror = "CONVOY_MIRROR";
constexpr const char* kHangTimeout = "CONVOY_HANG_TIMEOUT";
constexpr const char* kStartupTimeout = "CONVOY_STARTUP_TIMEOUT";

}  // namespace

absl::StatusOr<JobSettings> JobSettings::FromEnvironment() {
  JobSettings settings{.run_dir = convoy::FromEnvironment(kRunDir).value_or(""),
                       .attempt = IntFromEnvironment(kAttempt).value_or(0),
                       .job_id = convoy::FromEnvironment(kJobId).value_or(""),
                       .mirror = convoy::FromEnvironment(kMirror).value_or("")};
  for (const auto& [name, field] : {std::pair(kHangTimeout, &settings.hang_timeout),
                                    std::pair(kStartupTimeout, &settings.startup_timeout),
                                    std::pair("CONVOY_GRACE", &settings.grace),
                                    std::pair("CONVOY_TIME_LIMIT", &settings.time_limit)}) {
    if (const auto seconds = SecondsFromEnvironment(name)) {
      *field = *seconds;
    } else if (const auto text = convoy::FromEnvironment(name)) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " is '", *text, "'. Set it to a number of seconds above 0."));
    }
  }
  if (const auto end = SecondsFromEnvironment("SLURM_JOB_END_TIME")) {
    // The end time may lie in the past if the Slurm job's limit was raised after it started.
    const absl::Duration left = absl::UnixEpoch() + *end - absl::Now();
    if (left > absl::ZeroDuration()) settings.time_limit = std::min(settings.time_limit, left);
  }
  return settings;
}

std::vector<std::string> JobSettings::ToEnvironment() const {
  return {absl::StrCat(kRunDir, "=", run_dir.string()),
          absl::StrCat(kAttempt, "=", attempt),
          absl::StrCat(kJobId, "=", job_id),
          absl::StrCat(kMirror, "=", mirror),
          absl::StrCat(kHangTimeout, "=", absl::ToDoubleSeconds(hang_timeout)),
          absl::StrCat(kStartupTimeout, "=", absl::ToDoubleSeconds(startup_timeout))};
}

absl::Duration JobSettings::TimeToTrain() const {
  return std::max(time_limit - grace, time_limit / 2);
}

}  // namespace convoy
