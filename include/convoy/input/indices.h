// The input format for data with random access, which the pipeline's map loads by itself.
#pragma once

#include <cstdint>

#include "convoy/input/source.h"

namespace convoy {

// The format that yields the numbers from 0 to `size` - 1, in the
// order that a Sampler would.
struct Indices {
  // One sample, as the map function receives it.
  struct Sample {
    int64_t index = 0;  // The sample's index in the data set.
    uint64_t seed = 0;  // The seed for this sample's random augmentation in this epoch.
  };

  // The number of samples in the data set.
  int64_t size = 0;

  // Makes the source. AddPipeline calls it.
  SourceOr<Sample> MakeSource(const SourceOptions& options) const;
};

}  // namespace convoy
