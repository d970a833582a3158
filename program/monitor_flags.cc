#include "program/internal/monitor_flags.h"

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/metrics/mlflow.h"
#include "convoy/metrics/prometheus.h"
#include "program/internal/flag_parser.h"

namespace convoy::program {
namespace {

// A resumed run keeps its own values of some flags, so their defaults say nothing about it.
std::map<std::string, std::string> Hyperparameters(const CommonFlags& flags) {
  std::map<std::string, std::string> all(flags.defaults.begin(), flags.defaults.end());
  std::error_code missing;
  // Whether a run resumes from its mirror is not known yet.
  if (!flags.mirror.empty() ||
      (!std::filesystem::is_empty(flags.run_dir / "checkpoints", missing) && !missing)) {
    for (const char* kept : {"lr", "seed", "schedule", "warmup-steps", "decay-steps", "decay-to"}) {
      all.erase(kept);
    }
  }
  all.insert(flags.given.begin(), flags.given.end());
  return all;
}

}  // namespace

void AddMonitorFlags(CLI::App& app, MonitorFlags& flags) {
  // A config file has no flag without a value, and says `mlflow = true` instead.
  const auto choose_server = [&flags](const std::string& url) {
    if (url != "false") flags.mlflow = url == "true" ? "" : url;
  };
  CLI::Option* const mlflow =
      app.add_option_function<std::string>(
             "--mlflow", choose_server,
             "Show the run in MLflow, at this URL or else at that of MLFLOW_TRACKING_URI")
          ->expected(0, 1);
  app.add_option("--mlflow-experiment", flags.mlflow_experiment,
                 "The experiment, in place of MLFLOW_EXPERIMENT_NAME")
      ->needs(mlflow);
  app.add_option("--mlflow-run-name", flags.mlflow_run_name,
                 "The name of a new run, in place of its directory's")
      ->needs(mlflow);
  app.add_option("--prometheus", flags.prometheus,
                 "Serve the latest metrics at this port of 127.0.0.1, or at ADDRESS:PORT");
  AddPath(app, "--prometheus-file", flags.prometheus_file,
          "Keep the latest metrics in this file, for node_exporter");
}

absl::Status AddMonitors(Job& job, const CommonFlags& flags, TrainingOptions& options) {
  const MonitorFlags& monitors = flags.monitors;
  std::vector<absl::StatusOr<std::shared_ptr<Sink>>> sinks;
  if (monitors.mlflow) {
    sinks.push_back(MlflowSink(job, {.tracking_uri = *monitors.mlflow,
                                     .experiment = monitors.mlflow_experiment,
                                     .run_name = monitors.mlflow_run_name}));
  }
  if (monitors.prometheus) sinks.push_back(PrometheusSink(job, *monitors.prometheus));
  if (!monitors.prometheus_file.empty()) {
    sinks.emplace_back(PrometheusFileSink(job, monitors.prometheus_file));
  }
  for (const auto& sink : sinks) {
    if (!sink.ok()) return sink.status();
    options.extra_sinks.push_back(*sink);
  }
  options.hyperparameters = Hyperparameters(flags);
  return absl::OkStatus();
}

}  // namespace convoy::program
