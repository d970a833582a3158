// The kernel's entry point. It is compiled to an image that the library embeds as bytes, so that
// the library need not link to CUDA.
#include "core/cuda/kernel.h"

extern "C" __global__ void convoy_elementwise(const __grid_constant__ convoy::KernelArguments in) {
  convoy::RunKernelThread(in, blockIdx.y, (uint64_t{blockIdx.x} * blockDim.x) + threadIdx.x,
                          uint64_t{gridDim.x} * blockDim.x);
}
