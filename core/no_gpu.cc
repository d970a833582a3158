// In place of core/cuda/, in a build without CUDA.
#include "core/gpu.h"
#include "core/shared_library.h"

namespace convoy {
namespace {

absl::Status WhyNoGpu() {
  return absl::FailedPreconditionError(SharedLibrary({"libcuda.so.1"}, "")
                                           ? "convoy was built without CUDA (see docs/gpu.md)"
                                           : "there is no NVIDIA driver");
}

}  // namespace

absl::StatusOr<int> CountGpus() { return WhyNoGpu(); }
absl::StatusOr<std::string> GpuBusId(int /*device*/) { return WhyNoGpu(); }
absl::StatusOr<std::shared_ptr<Gpu>> OpenGpu(int /*device*/) { return WhyNoGpu(); }

}  // namespace convoy
