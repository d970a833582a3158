#pragma once

#include <ATen/core/Tensor.h>

#include "absl/status/statusor.h"
#include "collectives/internal/memory.h"
#include "convoy/session_manager/job.h"
#include "convoy/session_manager/state.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Fails for a tensor that is undefined, sparse, or on a device or of a dtype that convoy lacks.
absl::StatusOr<TensorSpec> SpecOf(const at::Tensor& tensor);

// For a new tensor of the spec's dtype. If libtorch has no such dtype it throws, naming `what`.
at::TensorOptions OptionsFor(absl::string_view what, const TensorSpec& spec);

// The memory of a tensor without gaps or overlaps, in whatever order its elements lie there.
Memory MemoryOf(const at::Tensor& tensor);

// This rank's slice of a tensor's elements in row-major order: a view, if it is contiguous.
at::Tensor OwnSliceOf(const at::Tensor& whole, const Job& job);
Shard OwnShardOf(const at::Tensor& whole, const Job& job);

// Like ReadTensorInto for each. A warm start may have filled only one name of tied weights, and
// must not be undone by the others, so among those a new value wins over the old.
void ReadTensorsInto(StateReader& reader, const NamedTensors& tensors);

// True also for a tensor that is undefined or sparse. It waits for a GPU.
bool IsFinite(const at::Tensor& tensor);

}  // namespace convoy
