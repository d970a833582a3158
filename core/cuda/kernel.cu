// Compiled to an image that the library holds as bytes, so that it does not link to CUDA.
#include "core/cuda/kernel.h"

extern "C" __global__ void convoy_elementwise(const __grid_constant__ convoy::KernelArguments in) {
  convoy::RunKernelThread(in, blockIdx.y, (uint64_t{blockIdx.x} * blockDim.x) + threadIdx.x,
                          uint64_t{gridDim.x} * blockDim.x);
}
