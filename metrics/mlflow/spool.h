// The points that MLflow has not confirmed yet, which wait in two files of the run directory.
//
// Training appends to "pending". Whenever the server is ready for more, that file is renamed to
// "sending", sent, and removed. So the server has nothing of "pending", from which lost steps can
// still be cut, but it may have any part of "sending". A line of either is "STEP MILLISECONDS VALUE
// KEY", and within a file the steps never decrease.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/internal/mutex.h"
#include "metrics/metric_file.h"

namespace convoy::mlflow {

struct Point {
  int64_t step = 0;
  int64_t milliseconds = 0;  // When it was logged, since the Unix epoch.
  double value = 0;
  std::string key;  // A result of KeyFor.
};

// One thread may write while another sends. Neither holds the lock while it waits for the server.
class Spool {
 public:
  // Does no I/O.
  explicit Spool(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const std::filesystem::path& folder() const { return folder_; }
  bool has_points() const;

  // These are for the thread that writes, which must begin with DiscardFrom. They behave as Start,
  // Write and Flush of a Sink do.
  absl::Status DiscardFrom(int64_t first_step);
  absl::Status Append(const std::vector<Point>& points);
  absl::Status Sync();

  // These are for the thread that sends. Seal turns "pending" into "sending", unless that exists.
  absl::Status Seal();
  bool has_sealed() const;
  // Calls `take` for each point of "sending" in turn, until it fails.
  absl::Status ReadSealed(const std::function<absl::Status(const Point&)>& take) const;
  absl::Status RemoveSealed();

 private:
  std::filesystem::path pending() const { return folder_ / "pending"; }
  std::filesystem::path sending() const { return folder_ / "sending"; }

  const std::filesystem::path folder_;
  Mutex mutex_;
  // These are null unless this object has written to the file.
  std::shared_ptr<MetricFile> pending_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<MetricFile> sending_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace convoy::mlflow
