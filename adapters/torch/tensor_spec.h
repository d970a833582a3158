#pragma once

#include <ATen/core/Tensor.h>

#include "absl/status/statusor.h"
#include "convoy/core/tensor.h"

namespace convoy {

// Fails for a tensor that is undefined, sparse, or on a device or of a dtype that convoy lacks.
absl::StatusOr<TensorSpec> SpecOf(const at::Tensor& tensor);

// The memory of a tensor without gaps or overlaps, in whatever order its elements lie there.
TensorView MemoryOf(const at::Tensor& tensor);

}  // namespace convoy
