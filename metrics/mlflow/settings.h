// Combines MlflowOptions with the environment variables that MLflow's own client reads.
#pragma once

#include <string>
#include <vector>

#include "convoy/metrics/mlflow.h"
#include "remote/internal/http_client.h"

namespace convoy::mlflow {

struct Settings {
  // Reads the environment. An error names the option or variable at fault, and no credential.
  static absl::StatusOr<Settings> Read(const MlflowOptions& options);

  // The tracking URI is set, and has no slash at its end. It may hold a password.
  MlflowOptions options;
  std::string experiment_id;  // It counts if `options` names no experiment.
  std::string run_id;         // An MLflow run that the user has created for this one, if any.
  // What all requests have in common: the headers, the TLS options and the timeouts.
  HttpRequest request;
  // The credentials, in every form in which a server's answer could repeat them.
  std::vector<std::string> secrets;
};

}  // namespace convoy::mlflow
