#include "convoy/torch/memory.h"

#include <torch/version.h>

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 210
#include <ATen/DeviceAccelerator.h>
#endif

namespace convoy {

std::optional<int64_t> PeakGpuBytes([[maybe_unused]] c10::Device device) {
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 210
  if (device.is_cuda()) {
    const auto all_pools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    const c10::DeviceIndex index =
        device.has_index() ? device.index() : at::accelerator::getDeviceIndex();
    return at::accelerator::getDeviceStats(index).allocated_bytes[all_pools].peak;
  }
#endif
  return std::nullopt;
}

}  // namespace convoy
