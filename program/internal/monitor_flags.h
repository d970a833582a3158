// The flags with which a program shows its run in MLflow or Prometheus.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}  // namespace CLI

namespace convoy {
class Job;
struct TrainingOptions;
}  // namespace convoy

namespace convoy::program {

struct CommonFlags;

struct MonitorFlags {
  // The server's URL. If it is set but empty, MLFLOW_TRACKING_URI names the server.
  std::optional<std::string> mlflow;
  std::string mlflow_experiment;
  std::string mlflow_run_name;
  std::optional<std::string> prometheus;
  std::filesystem::path prometheus_file;
};

// Adds --mlflow, --prometheus and their companions to the app of a FlagParser. `flags` must outlive
// it.
void AddMonitorFlags(CLI::App& app, MonitorFlags& flags);

// Adds the sinks that the flags ask for to `options`, and all flags as its hyperparameters. Every
// rank calls it.
absl::Status AddMonitors(Job& job, const CommonFlags& flags, TrainingOptions& options);

}  // namespace convoy::program
