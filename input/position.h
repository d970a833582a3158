// The state that a pipeline saves in a checkpoint.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "convoy/input/pipeline.h"
#include "convoy/input/source.h"

namespace convoy {

// How far training has got through a pipeline's data.
struct Position {
  // The options and data under which a position was reached. A resume compares the saved ones with
  // the current ones to decide whether the bookmark is still valid.
  struct Setting {
    uint64_t seed = 0;
    int64_t global_batch = 0;
    int64_t own_streams = 0;  // The number of ranks, or 0 if they share one stream.
    uint64_t fingerprint = 0;
    uint64_t content = 0;  // See Source::fingerprint_of_content.
  };

  // The position in this rank's stream. A pass goes through all of the stream's samples once. It
  // equals an epoch unless another rank has a shorter stream: then the epoch ends first, and the
  // pass is carried over into the next epoch.
  struct InStream {
    static constexpr int64_t kUnknown = -1;

    int64_t pass = 0;
    bool is_carried_over = false;
    Bookmark bookmark;
    Layout layout;
    // How many samples the current epoch has used, or kUnknown if the checkpoint has no count.
    int64_t used_in_epoch = 0;
    // How many samples the stream has. They are counted when a pass is first carried over.
    int64_t size = kUnknown;
  };

  struct Warning {
    std::string text;     // The message, to be printed after the pipeline's name.
    bool is_own = false;  // Whether it concerns this rank alone.
  };

  void Save(StateWriter& writer) const;
  // Reads the saved position and adapts it to the setting `now`, except that the saved seed is
  // kept. Returns a warning for each difference that the user should know of.
  absl::StatusOr<std::vector<Warning>> Restore(StateReader& reader, const Setting& now,
                                               const SourceIdentity& source);

  Setting setting;
  PipelineStatistics statistics;
  bool in_mid_epoch = false;
  int64_t batches_in_step = 1;  // How many batches the latest step took.
  InStream stream;
};

}  // namespace convoy
