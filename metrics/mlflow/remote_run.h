// Finds or creates the MLflow run that belongs to a run of convoy, and gives it the run's record.
#pragma once

#include <filesystem>
#include <string>

#include "convoy/core/logger.h"
#include "convoy/metrics/run_record.h"
#include "metrics/mlflow/api.h"

namespace convoy::mlflow {

// A run as the server described it.
struct RemoteRun {
  std::string id;
  std::string experiment_id;
  std::string status;
  Json latest_metrics;
};

// Returns the run whose tag "convoy.run_id" is `record.id`. It looks at the run that the file
// `note` names, then at that of MLFLOW_RUN_ID, and then in the experiment, and creates one only if
// all that fails. So it may be called again after any error or kill. It throws if an answer has the
// wrong form.
absl::StatusOr<RemoteRun> JoinRun(Api& api, const Settings& settings, const RunRecord& record,
                                  const std::filesystem::path& note, Logger& log);

}  // namespace convoy::mlflow
