#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "convoy/input/pipeline.h"
#include "input/source.h"

namespace convoy {

// How far training has got in a pipeline: what a checkpoint holds of it.
struct Position {
  // What the bookmark is only good for.
  struct Setting {
    uint64_t seed = 0;
    int64_t global_batch = 0;
    int64_t own_streams = 0;  // The number of ranks, or 0 if they share one stream.
    uint64_t fingerprint = 0;
  };

  struct Warning {
    std::string text;     // To follow the pipeline's name.
    bool is_own = false;  // Whether it concerns this rank alone.
  };

  void Save(StateWriter& writer) const;
  // Reads what was saved, and fits it to the present setting, but for the seed, which stays as
  // saved.
  absl::StatusOr<std::vector<Warning>> Restore(StateReader& reader, const Setting& now);

  Setting setting;
  PipelineStatistics statistics;
  Bookmark bookmark;
};

}  // namespace convoy
