// The kernels' entry points. They are compiled to an image that the library embeds as bytes, so
// that the library need not link to CUDA.
#include "core/cuda/kernel.h"

#define CONVOY_ENTRY_POINT(name, Kernel)                                                       \
  static_assert(sizeof(convoy::Kernel) <= 4096, "CUDA's limit for the arguments");             \
  extern "C" __global__ void name(const __grid_constant__ convoy::Kernel kernel) {             \
    kernel.Run({blockIdx.y, (blockIdx.x * blockDim.x) + threadIdx.x, gridDim.x * blockDim.x}); \
  }

CONVOY_ENTRY_POINT(convoy_flag, FlagKernel)
CONVOY_ENTRY_POINT(convoy_sum, SumKernel)
CONVOY_ENTRY_POINT(convoy_exact_sum, ExactSumKernel)
CONVOY_ENTRY_POINT(convoy_conclude, ConcludeKernel)
CONVOY_ENTRY_POINT(convoy_update, UpdateKernel)
CONVOY_ENTRY_POINT(convoy_undo, UndoKernel)
CONVOY_ENTRY_POINT(convoy_move, MoveKernel)
CONVOY_ENTRY_POINT(convoy_blend, BlendKernel)
