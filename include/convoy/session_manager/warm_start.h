// Starting a run from weights that something else saved.
#pragma once

#include <filesystem>
#include <functional>

#include "absl/status/statusor.h"
#include "convoy/checkpoint/tensor_source.h"
#include "convoy/state/warm_start_options.h"

namespace convoy {

class Scaffold;
class Session;

// Loads `source` into the replicated tensors of the scaffold's states, and logs the report. Call it
// from the init function: it involves no other rank, and the chief's state reaches them afterwards.
//
// Fails, with no state changed, if no name matches, or if a tensor to fill is missing, damaged or
// sharded, or cannot be converted. It works through every State's Save and Restore, so it fills
// only tensors that exist by now. Per-rank tensors stay as they are, and "optional/" ones may be
// missing.
absl::StatusOr<WarmStartReport> WarmStart(Scaffold& scaffold, TensorSource& source,
                                          const WarmStartOptions& options = {});

// An init function that opens `path` with OpenTensorSource, and calls WarmStart:
//
//   scaffold.startup().init_fn = WarmStartFrom("pretrained.safetensors", {.into = "model/"});
//
// A run that resumes or recovers does not need the file.
std::function<absl::Status(Scaffold&, Session&)> WarmStartFrom(std::filesystem::path path,
                                                               WarmStartOptions options = {});

}  // namespace convoy
