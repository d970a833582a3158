#include "tests/hooks/fake_mlflow.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "gtest/gtest.h"

namespace convoy::test {
namespace {

using nlohmann::json;

constexpr size_t kPointsInAPage = 7;

json Missing() { return {{"error_code", "RESOURCE_DOES_NOT_EXIST"}, {"message", "None."}}; }

json Pairs(const std::map<std::string, std::string>& entries) {
  json list = json::array();
  for (const auto& [key, value] : entries) list.push_back({{"key", key}, {"value", value}});
  return list;
}

json PointAsJson(const std::string& key, int64_t step, double value) {
  json point = {{"key", key}, {"step", step}, {"value", value}};
  if (!std::isfinite(value)) point["value"] = std::isnan(value) ? "NaN" : "Infinity";
  return point;
}

void LogBatch(const json& batch, FakeMlflow::Run& run) {
  EXPECT_LE(batch.dump().size(), 1'000'000U);
  const auto entries = [&](const char* kind, size_t most) {
    json list = batch.value(kind, json::array());
    EXPECT_LE(list.size(), most);
    for (const json& entry : list) EXPECT_LE(entry.at("key").get<std::string>().size(), 250U);
    return list;
  };
  for (const json& tag : entries("tags", 100)) run.tags[tag.at("key")] = tag.at("value");
  for (const json& param : entries("params", 100)) {
    const std::string value = param.at("value");
    EXPECT_LE(value.size(), 6000U);
    EXPECT_EQ(run.params.emplace(param.at("key"), value).first->second, value);
  }
  for (const json& point : entries("metrics", 1000)) {
    const json& value = point.at("value");
    run.metrics[point.at("key")].emplace(
        point.at("step").get<int64_t>(),
        value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>());
  }
}

json HistoryPage(const json& request, FakeMlflow::Run run) {
  const std::string key = request.at("metric_key");
  const size_t first = std::stoul(request.value("page_token", "0"));
  json page = json::object();
  size_t index = 0;
  for (const auto& [step, value] : run.metrics[key]) {
    if (index == first + kPointsInAPage) page["next_page_token"] = absl::StrCat(index);
    if (index >= first && index < first + kPointsInAPage) {
      page["metrics"].push_back(PointAsJson(key, step, value));
    }
    ++index;
  }
  return page;
}

}  // namespace

std::vector<FakeMlflow::Run> FakeMlflow::runs() const {
  const std::scoped_lock lock(mutex_);
  return runs_;
}

std::vector<std::string> FakeMlflow::experiments() const {
  const std::scoped_lock lock(mutex_);
  return experiments_;
}

FakeMlflow::Series FakeMlflow::series(const std::string& key) const {
  std::vector<Run> all = runs();
  return all.empty() ? Series() : all.front().metrics[key];
}

void FakeMlflow::set_filter(Filter filter) {
  const std::scoped_lock lock(mutex_);
  filter_ = std::move(filter);
}

void FakeMlflow::Change(const std::function<void(std::vector<Run>&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(runs_);
}

HttpServer::Response FakeMlflow::Handle(const HttpServer::Request& request) {
  const auto serve = [&]() -> HttpServer::Response {
    const std::string endpoint(absl::StripPrefix(request.path, "/api/2.0/mlflow/"));
    const json answer =
        Answer(endpoint, request.method == "GET" ? json(request.query) : json::parse(request.body));
    return {.status = answer.contains("error_code") ? 404 : 200, .body = answer.dump()};
  };
  const std::scoped_lock lock(mutex_);
  return filter_ ? filter_(request, serve) : serve();
}

json FakeMlflow::AsJson(size_t run) const {
  const Run& own = runs_[run];
  json data = {{"params", Pairs(own.params)}, {"tags", Pairs(own.tags)}};
  for (const auto& [key, series] : own.metrics) {
    data["metrics"].push_back(PointAsJson(key, series.rbegin()->first, series.rbegin()->second));
  }
  const json info = {{"run_id", absl::StrCat(run)},
                     {"experiment_id", own.experiment_id},
                     {"status", own.status},
                     {"lifecycle_stage", own.is_deleted ? "deleted" : "active"}};
  return {{"info", info}, {"data", data}};
}

json FakeMlflow::Answer(const std::string& endpoint, const json& request) {
  json answer = json::object();
  if (endpoint == "experiments/get-by-name") {
    const auto found = std::ranges::find(experiments_, request.value("experiment_name", ""));
    if (found == experiments_.end()) return Missing();
    answer["experiment"]["experiment_id"] = absl::StrCat(found - experiments_.begin());
  } else if (endpoint == "experiments/create") {
    answer["experiment_id"] = absl::StrCat(experiments_.size());
    experiments_.push_back(request.at("name"));
  } else if (endpoint == "runs/create") {
    runs_.push_back({.name = request.at("run_name"), .experiment_id = request.at("experiment_id")});
    LogBatch(request, runs_.back());
    answer["run"] = AsJson(runs_.size() - 1);
  } else if (endpoint == "runs/search") {
    for (size_t run = 0; run < runs_.size(); ++run) {
      const std::string id = Run(runs_[run]).tags["convoy.run_id"];
      if (runs_[run].is_deleted) continue;
      if (request.at("filter") == "tags.`convoy.run_id` = '" + id + "'") {
        answer["runs"].push_back(AsJson(run));
      }
    }
  } else {
    const size_t run = std::stoul(request.value("run_id", ""));
    if (run >= runs_.size()) return Missing();
    if (endpoint == "metrics/get-history") return HistoryPage(request, runs_[run]);
    if (endpoint == "runs/get") answer["run"] = AsJson(run);
    if (endpoint == "runs/update") runs_[run].status = request.at("status");
    if (endpoint == "runs/log-batch") LogBatch(request, runs_[run]);
  }
  return answer;
}

}  // namespace convoy::test
