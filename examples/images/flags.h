// The flags of convoy-images.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "convoy/input/pipeline.h"
#include "convoy/input/webdataset.h"
#include "examples/images/batch.h"
#include "program/internal/flags.h"

namespace images {

struct Flags : convoy::program::CommonFlags {
  convoy::WebDataset train;
  convoy::WebDataset test;
  BatchOptions images{.side = 64, .classes = 10};
  int decode_threads = 2;
  convoy::Sharding sharding = convoy::Sharding::kBySample;
};

// `launchers_run_dir` is the run directory that `convoy run` was given, or empty.
absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir);

}  // namespace images
