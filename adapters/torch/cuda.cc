#include "adapters/torch/cuda.h"

#include <ATen/Context.h>
#include <c10/core/AutogradState.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "convoy/torch/device.h"
#include "core/internal/macros.h"

namespace convoy {

absl::StatusOr<c10::Device> ChooseTorchDevice(Job& job, DeviceChoice choice) {
  const bool lacks_cuda = choice != DeviceChoice::kCpu && !at::hasCUDA();
  CONVOY_RETURN_IF_ERROR(job.ChooseDevice(choice, lacks_cuda ? "libtorch cannot use CUDA" : ""));
  if (!job.gpu()) return c10::Device(c10::kCPU);
  const auto index = static_cast<c10::DeviceIndex>(*job.gpu());
  c10::cuda::set_device(index);
  return c10::Device(c10::kCUDA, index);
}

std::optional<OnGpu> PlaceOf(c10::Device device) {
  if (!device.is_cuda()) return std::nullopt;
  return OnGpu{device.index(), c10::cuda::getCurrentCUDAStream(device.index()).stream()};
}

std::string ComputeCapabilityOf(c10::Device device) {
  if (!device.is_cuda()) return "";
  cudaDeviceProp gpu{};
  const int index = device.has_index() ? device.index() : c10::cuda::current_device();
  C10_CUDA_CHECK(cudaGetDeviceProperties(&gpu, index));
  return std::to_string(gpu.major) + "." + std::to_string(gpu.minor);
}

void JoinStreams(std::span<const OnGpu> others) {
  for (const OnGpu& other : others) {
    const auto index = static_cast<c10::DeviceIndex>(other.device);
    const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream(index);
    if (other.stream == current.stream()) continue;
    c10::Event event(c10::kCUDA);
    event.record(other.stream == nullptr ? c10::cuda::getDefaultCUDAStream(index)
                                         : c10::cuda::getStreamFromExternal(other.stream, index));
    event.block(current);
  }
}

bool AllowBackwardThreads(bool allow) {
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const bool allowed = state.get_multithreading_enabled();
  state.set_multithreading_enabled(allow);
  return allowed;
}

}  // namespace convoy
