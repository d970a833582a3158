#include <cuda_runtime_api.h>

#include <stdexcept>

#include "examples/cuda/device.h"
#include "examples/cuda/launch.h"

namespace spirals {
namespace {

void Check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int gpu) : gpu_(gpu) {
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }
  GpuDevice(const GpuDevice&) = delete;
  GpuDevice& operator=(const GpuDevice&) = delete;
  ~GpuDevice() override {
    for (void* buffer : buffers_) cudaFree(buffer);
    cudaStreamDestroy(stream_);
  }

  std::span<float> Allocate(size_t count) override {
    void*& buffer = buffers_.emplace_back();
    Check(cudaMalloc(&buffer, count * sizeof(float)));
    Check(cudaMemsetAsync(buffer, 0, count * sizeof(float), stream_));
    return {static_cast<float*>(buffer), count};
  }

  void Write(std::span<const float> values, float* to) override {
    Check(cudaMemcpyAsync(to, values.data(), values.size_bytes(), cudaMemcpyHostToDevice, stream_));
  }

  // If a rank is lost meanwhile, convoy aborts NCCL, which ends the wait.
  void Run(const Kernel& kernel, size_t count) override {
    if (count > 0) Check(Launch(kernel, count, stream_));
  }

 private:
  std::optional<convoy::OnGpu> place() const override { return convoy::OnGpu{gpu_, stream_}; }

  int gpu_;
  cudaStream_t stream_ = nullptr;
  std::vector<void*> buffers_;
};

}  // namespace

std::unique_ptr<Device> MakeGpuDevice(int gpu) { return std::make_unique<GpuDevice>(gpu); }

}  // namespace spirals
