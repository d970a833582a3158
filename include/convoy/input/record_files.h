// The input format of TFRecord files, for AddPipeline.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "convoy/input/records.h"
#include "convoy/input/source.h"

namespace convoy {

// The format that reads TFRecord files. Large files are divided into pieces, so that sorted
// data is mixed too. Each epoch takes the pieces in a new order, reads from several in turn until a
// shuffle window is full, and shuffles that window. Memory holds two windows, and the batches that
// are being prepared.
struct RecordFiles {
  // The type of the samples that the map function receives.
  using Sample = Record;

  // The files to read, as paths or glob patterns.
  std::vector<std::string> patterns;
  // How damaged records, oversized records and missing shards are treated.
  RecordOptions read;
  // The number of records at which a shuffle window is full, unless `window_bytes` is reached
  // first.
  int64_t window_records = 1 << 16;
  // The number of bytes at which a shuffle window is full, unless `window_records` is reached
  // first.
  int64_t window_bytes = 128 << 20;
  // How many files, or pieces of files, are interleaved at a time, from 1 to 256.
  int open_files = 64;

  // Makes the source. AddPipeline calls it.
  SourceOr<Sample> MakeSource(const SourceOptions& options) const;
};

}  // namespace convoy
