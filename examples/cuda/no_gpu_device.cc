// Replaces gpu_device.cc in a build without CUDA, where no job has a GPU.
#include <stdexcept>

#include "examples/cuda/device.h"

namespace spirals {

std::unique_ptr<Device> MakeGpuDevice(int /*gpu*/) {
  throw std::logic_error("convoy-cuda was built without CUDA.");
}

}  // namespace spirals
