// Decides where a point goes, so that no series of an MLflow run gets a step twice.
//
// MLflow can neither delete nor replace a point, and the server alone knows which requests have
// reached it. So the ledger begins with the last step of each series on the server, and reads a
// series back only for a point that is not past that step.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "metrics/mlflow/api.h"
#include "metrics/mlflow/spool.h"

namespace convoy::mlflow {

// Not thread-safe.
class Ledger {
 public:
  // `latest` is the list of metrics that the server gives with a run. `api` must outlive this.
  Ledger(Api& api, std::string run_id, const Json& latest);

  // Returns the key under which to send `point`, or nothing if the run has that value already. The
  // point then counts as sent, so the ledger must be dropped if a request fails. All earlier points
  // must have reached the server before a key's step decreases.
  absl::StatusOr<std::optional<std::string>> Place(const Point& point);

 private:
  struct Series {
    int64_t last_step = -1;
    // `values` has all points of the series from the step `known_from` on.
    int64_t known_from = INT64_MAX;
    std::map<int64_t, double> values;
  };

  absl::Status ReadBack(const std::string& key, int64_t from, Series& series);

  Api& api_;
  const std::string run_id_;
  std::map<std::string, Series> series_;
};

// Returns `point` as an entry of a batch, under `key`.
Json AsMetric(const std::string& key, const Point& point);

}  // namespace convoy::mlflow
