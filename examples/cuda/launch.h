// Launches the kernels of kernels.h on a GPU. Code that includes this header does not need nvcc.
#pragma once

#include <cuda_runtime_api.h>

#include "examples/cuda/kernels.h"

namespace spirals {

// Queues `kernel` on `stream` for each index below `count`, which must not be 0.
cudaError_t Launch(const Kernel& kernel, size_t count, cudaStream_t stream);

}  // namespace spirals
