// Replaces cuda.cc when libtorch was built without CUDA.
#include "adapters/torch/cuda.h"
#include "convoy/torch/device.h"
#include "core/internal/macros.h"

namespace convoy {

absl::StatusOr<c10::Device> ChooseTorchDevice(Job& job, DeviceChoice choice) {
  CONVOY_RETURN_IF_ERROR(job.ChooseDevice(choice, "this libtorch was built without CUDA"));
  return c10::Device(c10::kCPU);
}

std::optional<OnGpu> PlaceOf(c10::Device /*device*/) { return std::nullopt; }
std::string ComputeCapabilityOf(c10::Device /*device*/) { return ""; }

void JoinStreams(std::span<const OnGpu> /*others*/) {}
bool AllowBackwardThreads(bool allow) { return allow; }

}  // namespace convoy
