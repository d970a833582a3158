#include "cli/operate/metric_curve.h"

#include <cmath>
#include <fstream>
#include <system_error>

#include "nlohmann/json.hpp"

namespace convoy {

void MetricCurve::Refresh() {
  if (std::error_code error; !is_regular_file(file_, error)) {
    Clear();
    return;
  }
  std::ifstream file(file_);
  std::string line;
  if (!settled_line_ || !std::getline(file.seekg(settled_offset_), line) || line != settled_line_) {
    Clear();
    file.clear();
    file.seekg(0);
  }
  points_.resize(settled_points_);
  int64_t offset = settled_line_ ? settled_offset_ + std::ssize(*settled_line_) + 1 : 0;
  for (; std::getline(file, line); offset += std::ssize(line) + 1) {
    Add(line);
    if (file.peek() == EOF) break;
    settled_line_ = line;
    settled_offset_ = offset;
    settled_points_ = points_.size();
  }
}

void MetricCurve::Clear() {
  name_ = wanted_name_;
  names_.clear();
  points_.clear();
  settled_line_.reset();
  settled_points_ = 0;
}

void MetricCurve::Add(const std::string& line) {
  constexpr size_t kMostNames = 20;
  const auto json = nlohmann::ordered_json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object() || !json.contains("step") || !json["step"].is_number_integer()) return;
  if (!wanted_name_ && name_ != "loss" && json.contains("loss")) {
    name_ = "loss";
    points_.clear();
    settled_points_ = 0;
  }
  for (const auto& item : json.items()) {
    const auto& value = item.value();
    if (item.key() == "step" || !(value.is_number() || value.is_null())) continue;
    if (names_.size() < kMostNames) names_.insert(item.key());
    if (!name_) name_ = item.key();
    if (item.key() != name_) continue;
    points_.push_back({json["step"].get<int64_t>(), value.is_null() ? NAN : value.get<double>()});
  }
}

}  // namespace convoy
