// Reads the values of one metric from a run's metrics.jsonl, while a job appends to that file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace convoy {

struct CurvePoint {
  int64_t step = 0;
  double value = 0;  // It is NaN where the metric was not finite.
};

// Not thread-safe.
class MetricCurve {
 public:
  // Without a `name`, it takes "loss", or else the first number in the file.
  MetricCurve(std::filesystem::path file, std::optional<std::string> name)
      : file_(std::move(file)), wanted_name_(std::move(name)) {}

  // Reads what the file has gained. It starts over if a restart has cut steps off. A file that is
  // missing gives no points, and a line that is no JSON object is passed over.
  void Refresh();

  const std::vector<CurvePoint>& points() const { return points_; }
  std::string name() const { return name_.value_or("loss"); }
  // The names of the file's numbers, or some of them if there are very many.
  const std::set<std::string>& names() const { return names_; }

 private:
  void Clear();
  void Add(const std::string& line);

  const std::filesystem::path file_;
  const std::optional<std::string> wanted_name_;
  std::optional<std::string> name_ = wanted_name_;
  std::set<std::string> names_;
  std::vector<CurvePoint> points_;

  // A step's line grows in place, so only the lines before the file's last one are settled. These
  // are the last settled line, its offset, and the number of points up to it.
  std::optional<std::string> settled_line_;
  int64_t settled_offset_ = 0;
  size_t settled_points_ = 0;
};

}  // namespace convoy
