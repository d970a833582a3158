#pragma once

#include <cuda_runtime_api.h>

#include "examples/cuda/kernels.h"

namespace spirals {

// Runs `kernel` for each index below `count`, which is not 0.
cudaError_t Launch(const Kernel& kernel, size_t count, cudaStream_t stream);

}  // namespace spirals
