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
    uint64_t content = 0;  // The source's fingerprint of its content.
  };

  // Where this rank's stream is. A pass goes through all of its samples once. That is an epoch,
  // unless another rank has a shorter stream: then the epoch ends first, and the pass is carried
  // over into the next.
  struct InStream {
    static constexpr int64_t kUnknown = -1;

    int64_t pass = 0;
    bool is_carried_over = false;
    Bookmark bookmark;
    Layout layout;
    int64_t used_in_epoch = 0;  // Samples. It is unknown if the checkpoint did not count them.
    int64_t size = kUnknown;    // In samples. It is counted when a pass is first carried over.
  };

  struct Warning {
    std::string text;     // To follow the pipeline's name.
    bool is_own = false;  // Whether it concerns this rank alone.
  };

  void Save(StateWriter& writer) const;
  // Reads what was saved, and fits it to the present setting, but for the seed, which stays as
  // saved.
  absl::StatusOr<std::vector<Warning>> Restore(StateReader& reader, const Setting& now,
                                               const Source& source);

  Setting setting;
  PipelineStatistics statistics;
  bool in_mid_epoch = false;
  int64_t batches_in_step = 1;  // How many the latest step took.
  InStream stream;
};

}  // namespace convoy
