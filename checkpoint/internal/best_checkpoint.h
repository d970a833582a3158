// Finds the checkpoint of a run that has the best metric. It changes no file and takes no lock.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/internal/file_system.h"

namespace convoy {

struct BestCheckpoint {
  int64_t step = 0;
  double metric = 0;
  std::string metric_name;
};

// Compares `checkpoints` as retention does, by the metric of the newest one that has any. It reads
// only their manifests, and adds the error of each damaged one to `passed_over`. It fails if none
// has a metric, or if they do not say whether a higher value is the better one.
absl::StatusOr<BestCheckpoint> FindBestCheckpoint(
    FileSystem& files, const std::map<int64_t, std::filesystem::path>& checkpoints,
    std::vector<absl::Status>& passed_over);

}  // namespace convoy
