#include "metrics/mlflow/ledger.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "core/internal/macros.h"
#include "metrics/mlflow/keys.h"

namespace convoy::mlflow {
namespace {

constexpr const char* kPointsInAPage = "25000";

// Protobuf's JSON may write a 64-bit integer as a string, and so writes a number that is not
// finite.
int64_t StepIn(const Json& metric) {
  const Json step = metric.value("step", Json(0));
  return step.is_string() ? std::stoll(step.get<std::string>()) : step.get<int64_t>();
}

double ValueIn(const Json& metric) {
  const Json value = metric.value("value", Json(0));
  return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
}

// MLflow's databases store an infinity as the largest finite number.
bool IsSameValue(double first, double second) {
  if (std::isnan(first) || std::isnan(second)) return std::isnan(first) && std::isnan(second);
  return std::clamp(first, -DBL_MAX, DBL_MAX) == std::clamp(second, -DBL_MAX, DBL_MAX);
}

// These differ whenever a step is made again, and either measurement is as good as the other.
bool MeasuresTheMachine(const std::string& key) {
  return key == "steps_per_second" || key == "convoy/samples_per_second" ||
         key.starts_with("convoy/step_seconds/") || key.starts_with("convoy/gpu_");
}

}  // namespace

Ledger::Ledger(Api& api, std::string run_id, const Json& latest)
    : api_(api), run_id_(std::move(run_id)) {
  for (const Json& metric : latest) {
    series_[metric.at("key").get<std::string>()].last_step = StepIn(metric);
  }
}

absl::StatusOr<std::optional<std::string>> Ledger::Place(const Point& point) {
  std::optional<double> latest;  // The value that the run has for this step so far.
  for (int times = 0;; ++times) {
    std::string key = RedoneKey(point.key, times);
    Series& series = series_[key];
    if (point.step <= series.last_step) {
      if (MeasuresTheMachine(key)) return std::nullopt;
      if (point.step < series.known_from) CONVOY_RETURN_IF_ERROR(ReadBack(key, point.step, series));
      if (const auto found = series.values.find(point.step); found != series.values.end()) {
        latest = found->second;
        continue;
      }
    }
    if (latest && IsSameValue(*latest, point.value)) return std::nullopt;
    if (point.step > series.last_step) series = {.last_step = point.step, .known_from = point.step};
    series.values[point.step] = point.value;
    return key;
  }
}

absl::Status Ledger::ReadBack(const std::string& key, int64_t from, Series& series) {
  std::map<std::string, std::string> query = {
      {"run_id", run_id_}, {"metric_key", key}, {"max_results", kPointsInAPage}};
  while (true) {
    CONVOY_ASSIGN_OR_RETURN(const Json page, api_.Get("metrics/get-history", query));
    for (const Json& metric : ListIn(page, "metrics")) {
      if (StepIn(metric) >= from) series.values[StepIn(metric)] = ValueIn(metric);
    }
    const std::string next = page.value("next_page_token", "");
    if (next.empty()) break;
    query["page_token"] = next;
  }
  series.known_from = from;
  return absl::OkStatus();
}

Json AsMetric(const std::string& key, const Point& point) {
  Json value = point.value;
  if (std::isnan(point.value)) value = "NaN";
  if (std::isinf(point.value)) value = point.value > 0 ? "Infinity" : "-Infinity";
  return {{"key", key}, {"value", value}, {"timestamp", point.milliseconds}, {"step", point.step}};
}

}  // namespace convoy::mlflow
