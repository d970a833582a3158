// What `convoy run`, or a user of bare mpirun, tells a job through the environment.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace convoy {

// Where an agent finds the ticket to the launcher's hub, and passes it on to its rank.
inline constexpr const char* kLauncherVariable = "CONVOY_LAUNCHER";

struct JobSettings {
  std::filesystem::path run_dir;
  int attempt = 0;  // As status.json counts them; 0 without the launcher.
  // What the holder of the run directory writes into status.lock. The launcher makes it, or else
  // each process its own, of which the chief's counts. Empty for ranks that are threads.
  std::string job_id;
  absl::Duration hang_timeout = absl::Minutes(10);
  absl::Duration startup_timeout = absl::Hours(2);
  absl::Duration grace = absl::Minutes(5);  // From a preemption to the end of the job.
  absl::Duration time_limit = absl::InfiniteDuration();

  // Also takes the end of a Slurm job as a time limit.
  static absl::StatusOr<JobSettings> FromEnvironment();
  // As NAME=VALUE, what ranks need to know when the launcher is their arbiter.
  std::vector<std::string> ToEnvironment() const;

  // How long the job may train so as to have its grace before the time limit.
  absl::Duration TimeToTrain() const;
};

}  // namespace convoy
