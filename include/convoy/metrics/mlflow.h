// A sink that shows a run on an MLflow tracking server, through its REST API.
//
//   options.extra_sinks = {convoy::MlflowSink(job).value()};
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "convoy/hooks/sinks.h"

namespace convoy {

class Job;

// Options of MlflowSink. Credentials and TLS settings come from MLflow's own environment variables,
// such as MLFLOW_TRACKING_TOKEN, which docs/monitors.md lists.
struct MlflowOptions {
  // The server's http:// or https:// URL. Defaults to MLFLOW_TRACKING_URI.
  std::string tracking_uri;
  // The name of the experiment for a new run, which is created if necessary. Defaults to
  // MLFLOW_EXPERIMENT_NAME, or else MLFLOW_EXPERIMENT_ID, or else MLflow's default experiment.
  std::string experiment;
  // The name of a new run. Defaults to the name of the run directory.
  std::string run_name;
  // How often the points that have gathered are sent.
  absl::Duration send_every = absl::Seconds(2);
  // How long the end of a session waits for a slow server. A preemption waits at most 2 seconds,
  // and a failure 1. A session without a step waits for as long as the server keeps taking points.
  absl::Duration wait_at_end = absl::Seconds(10);
};

// Returns a sink that sends scalars and the RunRecord to MLflow. Every rank calls it, but only the
// chief's options and environment count. It fails if those are invalid, and contacts no server.
// `job` must outlive the sessions that use the sink. A run has at most one such sink, and needs a
// run directory.
//
// Training only appends to a file in the run directory, from which a thread of the sink sends. So a
// slow or absent server causes a warning, and delays no step or save. What is unsent at the end is
// sent by the run's next start.
//
// All starts of a run go to one MLflow run, and no series gets a step twice. MLflow cannot replace
// a point, so if a step is made again with another value, that goes to the series "redone/NAME".
absl::StatusOr<std::shared_ptr<Sink>> MlflowSink(Job& job, const MlflowOptions& options = {});

}  // namespace convoy
