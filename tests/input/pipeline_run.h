// Training on records that hold only their id, with ranks as threads.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/pipeline.h"

namespace convoy::test {

using Ids = std::vector<int64_t>;
using IdBatches = std::vector<Ids>;

// Writes FOLDER/0, FOLDER/1 and so on with that many records each, numbered from 0 across them. A
// plain record takes 24 bytes. Returns the glob.
std::string WriteIds(const std::filesystem::path& folder, const std::vector<int>& counts,
                     Compression compression = Compression::kNone);

struct PipelineRun {
  int ranks = 1;
  RecordFiles files;
  std::function<RecordFiles(int rank)> own_files;  // In place of `files`.
  PipelineOptions options;
  TrainingOptions training;
  int micro_steps = 1;  // How many batches a step takes. They count as one.
  std::function<void()> before_session;
  std::function<void(const Ids&)> on_map;
  std::function<double(Step&, const Ids&)> loss;
};

struct Trained {
  // Of all ranks together, for each step that counts, from the one after the restored step on.
  IdBatches batches;
  std::vector<uint64_t> seeds;
  // The chief's.
  absl::Status status;
  PipelineStatistics statistics;
  std::string log;
};

Trained Train(const PipelineRun& run);

Ids Joined(const IdBatches& batches, size_t first = 0, size_t count = SIZE_MAX);
Ids Sorted(Ids ids);
Ids Range(int64_t size);

}  // namespace convoy::test
