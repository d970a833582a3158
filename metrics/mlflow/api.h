// Calls MLflow's REST API, and splits what is logged into requests that are within its limits.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

#include "metrics/mlflow/settings.h"
#include "nlohmann/json.hpp"

namespace convoy::mlflow {

using Json = nlohmann::json;

// Makes one attempt at each call. The error is NotFound if MLflow says that the run or experiment
// does not exist. No error holds a credential. One thread at a time may make calls.
class Api {
 public:
  // `settings` must outlive this object.
  explicit Api(const Settings& settings) : settings_(settings) {}

  // `endpoint` is a name such as "runs/get". The result is a JSON object.
  absl::StatusOr<Json> Get(const std::string& endpoint,
                           const std::map<std::string, std::string>& query);
  absl::StatusOr<Json> Post(const std::string& endpoint, const Json& body);

  // Any thread may call these two. Cancel ends the present call and all later ones.
  void Cancel() { is_cancelled_ = true; }
  int64_t successes() const { return successes_; }

 private:
  absl::StatusOr<Json> Call(const char* method, const std::string& endpoint,
                            const std::string& query, const std::string& body);

  const Settings& settings_;
  HttpClient client_;
  std::atomic<bool> is_cancelled_ = false;
  std::atomic<int64_t> successes_ = 0;
};

// Gathers entries of one kind for runs/log-batch, and sends them whenever a request is full.
class Batch {
 public:
  enum class Kind : uint8_t { kMetrics, kParams, kTags };

  Batch(Api& api, std::string run_id, Kind kind);

  absl::Status Add(Json entry);
  // Sends the entries that are left.
  absl::Status Send();

 private:
  Api& api_;
  const std::string run_id_;
  const Kind kind_;
  Json entries_ = Json::array();
  size_t bytes_ = 0;
};

// Returns the member `name` of `object`, or an empty list. MLflow leaves empty lists out.
Json ListIn(const Json& object, const char* name);

}  // namespace convoy::mlflow
