// In place of the example's launch.cu: queues the same kernels on the stand-in.
#include "examples/cuda/launch.h"
#include "tests/gpu/stand_in/stand_in.h"

cudaError_t spirals::Launch(const Kernel& kernel, size_t count, cudaStream_t stream) {
  stand_in::Launch(stream, "a kernel of the example", {}, [=] { RunOnHost(kernel, count); });
  return cudaSuccess;
}
