#include "core/cuda/runtime.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "core/internal/gpu.h"
#include "core/internal/macros.h"
#include "core/internal/shared_library.h"

namespace convoy {
namespace {

constexpr const char* kNoDriver = "there is no NVIDIA driver";

// CUDA's sticky errors, given by number since CUDA 12 lacks some of the names. After one of them,
// every CUDA call in the process fails. After the two for uncorrectable memory and link errors,
// calls may succeed but cannot be trusted.
constexpr auto kSticky =
    std::to_array({214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911});

std::string VersionName(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::Status Unusable(const auto&... reason) {
  return absl::FailedPreconditionError(absl::StrCat(reason...));
}

}  // namespace

absl::StatusOr<CudaRuntime> CudaRuntime::Load() {
  SharedLibrary library(
      {absl::StrCat("libcudart.so.", CUDART_VERSION / 1000), "libcudart.so.13", "libcudart.so.12"},
      CONVOY_CUDA_LIBRARY_DIR);
  if (!library) {
    if (!SharedLibrary({"libcuda.so.1"}, "")) return absl::NotFoundError(kNoDriver);
    return Unusable("there is no CUDA runtime (put libcudart.so.13 or .12 on LD_LIBRARY_PATH)");
  }
  CudaRuntime cuda;
#define CONVOY_FIND(name) library.Find(#name, cuda.name);
  CONVOY_CUDA_FUNCTIONS(CONVOY_FIND)
#undef CONVOY_FIND
  if (library.missing().empty()) return cuda;
  return Unusable("the CUDA runtime is older than 12.8 (it lacks ", library.missing(), ")");
}

absl::Status CudaRuntime::Check(cudaError_t result, absl::string_view what) const {
  if (result == cudaSuccess) return absl::OkStatus();
  Forget(result);
  const int number = result;
  const std::string text = absl::StrCat("CUDA failed to ", what, ": ", cudaGetErrorString(result),
                                        " (error ", number, ").");
  if (result == cudaErrorMemoryAllocation) return absl::ResourceExhaustedError(text);
  if (std::ranges::count(kSticky, number) == 0) return absl::InternalError(text);
  return absl::InternalError(
      absl::StrCat(text,
                   " Only a new process can use the GPU again. The cause is earlier work on it: "
                   "CUDA_LAUNCH_BLOCKING=1 shows which kernel, and nvidia-smi -q bad hardware."));
}

void CudaRuntime::Forget(cudaError_t result) const {
  if (result != cudaSuccess && cudaPeekAtLastError() == result) cudaGetLastError();
}

absl::StatusOr<int> CountGpus() {
  CONVOY_ASSIGN_OR_RETURN(const CudaRuntime cuda, CudaRuntime::Load());
  int count = 0;
  const cudaError_t result = cuda.cudaGetDeviceCount(&count);
  cuda.Forget(result);
  if (result == cudaSuccess && count > 0) return count;
  if (result == cudaSuccess || result == cudaErrorNoDevice) {
    return absl::NotFoundError("there is no GPU, or CUDA_VISIBLE_DEVICES hides it");
  }
  int driver = 0;
  int runtime = 0;
  cuda.cudaDriverGetVersion(&driver);
  cuda.cudaRuntimeGetVersion(&runtime);
  if (driver == 0 || result == cudaErrorStubLibrary) return absl::NotFoundError(kNoDriver);
  if (result == cudaErrorInsufficientDriver) {
    return Unusable("the NVIDIA driver is for CUDA ", VersionName(driver), ", too old for CUDA ",
                    VersionName(runtime));
  }
  return Unusable("the NVIDIA driver fails with '", cuda.cudaGetErrorString(result),
                  "' (see nvidia-smi; after an update, reboot)");
}

absl::StatusOr<std::string> GpuBusId(int device) {
  CONVOY_ASSIGN_OR_RETURN(const CudaRuntime cuda, CudaRuntime::Load());
  std::array<char, 32> id{};
  CONVOY_RETURN_IF_ERROR(
      cuda.Check(cuda.cudaDeviceGetPCIBusId(id.data(), id.size(), device), "name a GPU"));
  return std::string(id.data());
}

}  // namespace convoy
