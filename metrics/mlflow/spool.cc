#include "metrics/mlflow/spool.h"

#include <cstdio>
#include <fstream>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/internal/macros.h"
#include "core/internal/posix.h"
#include "metrics/mlflow/keys.h"

namespace convoy::mlflow {
namespace {

std::optional<Point> ParsePoint(const std::string& line) {
  const std::vector<std::string> words = absl::StrSplit(line, absl::MaxSplits(' ', 3));
  Point point;
  if (words.size() != 4 || !absl::SimpleAtoi(words[0], &point.step) ||
      !absl::SimpleAtoi(words[1], &point.milliseconds) ||
      !absl::SimpleAtod(words[2], &point.value) || KeyFor(words[3]) != words[3]) {
    return std::nullopt;
  }
  point.key = words[3];
  return point;
}

// Calls `take` with each point and the offset of its line's end. It passes over what a kill or a
// power cut has left of a line. A file that is missing has no points.
absl::Status ReadPoints(const std::filesystem::path& path,
                        const std::function<absl::Status(const Point&, uint64_t end)>& take) {
  std::ifstream file(path);
  if (!file) return errno == ENOENT ? absl::OkStatus() : SystemError("read", path);
  uint64_t end = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    end += line.size() + 1;
    if (const std::optional<Point> point = ParsePoint(line)) {
      CONVOY_RETURN_IF_ERROR(take(*point, end));
    }
  }
  return file.bad() ? SystemError("read", path) : absl::OkStatus();
}

bool HasBytes(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::file_size(path, error) > 0 && !error;
}

absl::StatusOr<std::shared_ptr<MetricFile>> OpenShared(const std::filesystem::path& path,
                                                       uint64_t keep) {
  CONVOY_ASSIGN_OR_RETURN(MetricFile file, MetricFile::Open(path, keep));
  return std::make_shared<MetricFile>(std::move(file));
}

}  // namespace

bool Spool::has_points() const { return HasBytes(pending()) || has_sealed(); }
bool Spool::has_sealed() const { return HasBytes(sending()); }

absl::Status Spool::DiscardFrom(int64_t first_step) {
  const MutexLock lock(mutex_);
  uint64_t keep = 0;
  CONVOY_RETURN_IF_ERROR(ReadPoints(pending(), [&](const Point& point, uint64_t end) {
    if (point.step < first_step) keep = end;
    return absl::OkStatus();
  }));
  CONVOY_ASSIGN_OR_RETURN(pending_, OpenShared(pending(), keep));
  return absl::OkStatus();
}

absl::Status Spool::Append(const std::vector<Point>& points) {
  std::string lines;
  for (const auto& [step, milliseconds, value, key] : points) {
    absl::StrAppendFormat(&lines, "%d %d %.17g %s\n", step, milliseconds, value, key);
  }
  const MutexLock lock(mutex_);
  if (!pending_) {
    CONVOY_ASSIGN_OR_RETURN(pending_, OpenShared(pending(), 0));
  }
  return pending_->Append(lines);
}

absl::Status Spool::Sync() {
  const MutexLock lock(mutex_);
  if (sending_) CONVOY_RETURN_IF_ERROR(sending_->Sync());
  return pending_ ? pending_->Sync() : absl::OkStatus();
}

absl::Status Spool::Seal() {
  const MutexLock lock(mutex_);
  if (has_sealed() || !HasBytes(pending())) return absl::OkStatus();
  if (std::rename(pending().c_str(), sending().c_str()) != 0) {
    return SystemError("rename", pending());
  }
  sending_ = std::exchange(pending_, nullptr);
  return absl::OkStatus();
}

absl::Status Spool::ReadSealed(const std::function<absl::Status(const Point&)>& take) const {
  return ReadPoints(sending(), [&](const Point& point, uint64_t /*end*/) { return take(point); });
}

absl::Status Spool::RemoveSealed() {
  MutexLock lock(mutex_);
  sending_.reset();
  lock.Unlock();
  return std::remove(sending().c_str()) == 0 ? absl::OkStatus() : SystemError("remove", sending());
}

}  // namespace convoy::mlflow
