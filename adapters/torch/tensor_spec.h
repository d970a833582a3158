// Helpers that describe, slice and read libtorch's tensors in convoy's terms. They are private to
// the adapter, and are implemented in tensors.cc.
#pragma once

#include <ATen/core/Tensor.h>

#include "absl/status/statusor.h"
#include "collectives/internal/memory.h"
#include "convoy/session_manager/job.h"
#include "convoy/session_manager/state.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Returns the tensor's dtype and shape. Fails if the tensor is undefined or sparse, or if convoy
// does not support its device or dtype.
absl::StatusOr<TensorSpec> SpecOf(const at::Tensor& tensor);

// Returns the options for creating a tensor of the spec's dtype. If libtorch has no such dtype, it
// throws an error that names `what`.
at::TensorOptions OptionsFor(absl::string_view what, const TensorSpec& spec);

// Returns the tensor's memory, with the elements in storage order. The tensor must have no gaps or
// overlaps.
Memory MemoryOf(const at::Tensor& tensor);

// Whether the tensor's elements lie in memory in the same order as those of `like`, which has the
// same shape. If `like` has gaps or overlaps, that order is taken to be row-major.
bool HasLayoutOf(const at::Tensor& tensor, const at::Tensor& like);
// Returns the tensor itself if it has that layout, that device and `dtype`, and otherwise a copy.
at::Tensor InLayoutOf(const at::Tensor& tensor, const at::Tensor& like, at::ScalarType dtype);

// OwnSliceOf returns this rank's slice of the elements of `whole`, in row-major order. The slice is
// a view if `whole` is contiguous, and a copy otherwise. OwnShardOf says where that slice lies.
at::Tensor OwnSliceOf(const at::Tensor& whole, const Job& job);
Shard OwnShardOf(const at::Tensor& whole, const Job& job);

// Returns a parameter's gradient in row-major order, in memory that may be overwritten. It makes a
// copy if another tensor may use that memory. Fails if the gradient is sparse.
absl::StatusOr<at::Tensor> OwnDenseGradient(const std::string& parameter, at::Tensor gradient);

// Calls ReadTensorInto for each tensor. Tied weights have several names, and a warm start may have
// filled only one of them. So a name that brings a new value wins over names that hold the old one.
void ReadTensorsInto(StateReader& reader, const NamedTensors& tensors);

// Whether all elements are finite. An undefined or sparse tensor counts as finite. For a tensor on
// a GPU, the call waits for the GPU.
bool IsFinite(const at::Tensor& tensor);

}  // namespace convoy
