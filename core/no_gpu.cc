// Takes the place of core/cuda/ in a build without CUDA.
#include "core/internal/gpu.h"
#include "core/internal/shared_library.h"

namespace convoy {
namespace {

absl::Status WhyNoGpu() {
  if (!SharedLibrary({"libcuda.so.1"}, "")) return absl::NotFoundError("there is no NVIDIA driver");
  return absl::FailedPreconditionError("convoy was built without CUDA (see docs/gpu.md)");
}

}  // namespace

absl::StatusOr<int> CountGpus() { return WhyNoGpu(); }
absl::StatusOr<std::string> GpuBusId(int /*device*/) { return WhyNoGpu(); }
absl::StatusOr<std::shared_ptr<Gpu>> OpenGpu(int /*device*/) { return WhyNoGpu(); }

}  // namespace convoy
