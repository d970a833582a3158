// The CUDA runtime's functions, looked up at run time so that one build runs with or without CUDA.
#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy {

// Each of these functions has the same signature in CUDA 12.8 and 13.
#define CONVOY_CUDA_FUNCTIONS(F)      \
  F(cudaDeviceGetPCIBusId)            \
  F(cudaDeviceGetStreamPriorityRange) \
  F(cudaDriverGetVersion)             \
  F(cudaEventCreateWithFlags)         \
  F(cudaEventDestroy)                 \
  F(cudaEventQuery)                   \
  F(cudaEventRecord)                  \
  F(cudaFree)                         \
  F(cudaFreeHost)                     \
  F(cudaGetDeviceCount)               \
  F(cudaGetErrorString)               \
  F(cudaGetLastError)                 \
  F(cudaHostAlloc)                    \
  F(cudaLaunchKernel)                 \
  F(cudaLibraryGetKernel)             \
  F(cudaLibraryLoadData)              \
  F(cudaLibraryUnload)                \
  F(cudaMalloc)                       \
  F(cudaMemcpyAsync)                  \
  F(cudaMemsetAsync)                  \
  F(cudaPeekAtLastError)              \
  F(cudaRuntimeGetVersion)            \
  F(cudaSetDevice)                    \
  F(cudaStreamCreateWithPriority)     \
  F(cudaStreamDestroy)                \
  F(cudaStreamWaitEvent)

struct CudaRuntime {
  // Loads the runtime library, which needs no driver. Errors are worded like those of CountGpus.
  static absl::StatusOr<CudaRuntime> Load();

  // Converts the `result` of a CUDA call to a status. `what` says what the call tried to do, such
  // as "allocate memory".
  absl::Status Check(cudaError_t result, absl::string_view what) const;
  // Clears `result` from CUDA's last-error state. libtorch shares the runtime, and would mistake an
  // error that convoy left there for one of its own.
  void Forget(cudaError_t result) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration.
#define CONVOY_DECLARE(name) decltype(&::name) name = nullptr;
  CONVOY_CUDA_FUNCTIONS(CONVOY_DECLARE)  // NOLINT(readability-identifier-naming): CUDA's names.
#undef CONVOY_DECLARE
};

}  // namespace convoy
