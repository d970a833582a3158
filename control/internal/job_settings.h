// The settings that a job reads from its environment. `convoy run` sets them, or the user does when
// launching with mpirun directly.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace convoy {

// This variable holds the ticket to the launcher's hub. An agent reads it, and passes it on to its
// rank.
inline constexpr const char* kLauncherVariable = "CONVOY_LAUNCHER";

struct JobSettings {
  std::filesystem::path run_dir;
  int attempt = 0;  // The attempt's number in status.json, or 0 if there is no launcher.
  // The id that the holder of the run directory writes into status.lock. The launcher generates it.
  // Without a launcher each process generates its own, and the chief's is the one that counts. It
  // is empty for ranks that are threads.
  std::string job_id;
  std::string mirror;  // The mirror of `run_dir`, or empty. See SaverOptions::mirror.
  absl::Duration hang_timeout = absl::Minutes(10);
  absl::Duration startup_timeout = absl::Hours(2);
  absl::Duration grace = absl::Minutes(5);  // How long a preempted job has to save and stop.
  absl::Duration time_limit = absl::InfiniteDuration();

  // Reads the settings from the environment. The end time of a Slurm job also counts as a time
  // limit.
  static absl::StatusOr<JobSettings> FromEnvironment();
  // Returns the settings that ranks need when the launcher is their arbiter, as NAME=VALUE strings.
  std::vector<std::string> ToEnvironment() const;

  // Returns how long the job may train before it must begin to stop: the time limit less the grace
  // period, but at least half of the limit.
  absl::Duration TimeToTrain() const;
};

}  // namespace convoy
