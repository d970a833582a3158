// Warm start: begins a new run from pretrained weights, such as for fine-tuning.
#pragma once

#include <filesystem>
#include <functional>

#include "absl/status/statusor.h"
#include "convoy/checkpoint/tensor_source.h"
#include "convoy/state/warm_start_options.h"

namespace convoy {

class Scaffold;
class Session;

// Loads `source` into the replicated tensors of the scaffold's states and into the weights of
// sharded blocks, and logs the report. Call it from Startup::init_fn. Only the chief needs the
// source. It reads one tensor at a time, and sends a sharded block's weights to the waiting ranks
// at once, each of which keeps its slice. They receive the chief's replicated tensors afterwards.
//
// It goes through each State's Save and Restore, so it fills only tensors that already exist.
// Per-rank tensors are left unchanged, and those under "optional/" may be missing from the source.
// So may all but one name of a libtorch model's tied weights. It fails, and changes nothing, if no
// name matches, or if a tensor to fill is missing, damaged, not convertible, or sharded without
// being a block's weight.
absl::StatusOr<WarmStartReport> WarmStart(Scaffold& scaffold, TensorSource& source,
                                          const WarmStartOptions& options = {});

// Returns an init function that opens `path`, which may be a URL, with OpenTensorSource and calls
// WarmStart.
//
//   scaffold.startup().init_fn = WarmStartFrom("pretrained.safetensors", {.into = "model/"});
//
// A run that resumes or recovers does not need the file.
std::function<absl::Status(Scaffold&, Session&)> WarmStartFrom(std::filesystem::path path,
                                                               WarmStartOptions options = {});

}  // namespace convoy
