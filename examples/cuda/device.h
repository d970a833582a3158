// The device that holds the buffers and runs the kernels: the host, or one stream of a GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "convoy/core/tensor.h"
#include "examples/cuda/kernels.h"

namespace spirals {

// The methods throw on errors. On a GPU they only queue work.
class Device {
 public:
  virtual ~Device() = default;

  // Returns a zeroed buffer that lives as long as the device.
  virtual std::span<float> Allocate(size_t count) = 0;
  virtual void Write(std::span<const float> values, float* to) = 0;
  virtual void Run(const Kernel& kernel, size_t count) = 0;

  // Describes a buffer to convoy: where it lies, and which stream uses it.
  convoy::TensorView View(float* values, convoy::Shape shape) const {
    return {values, {convoy::DType::kF32, std::move(shape)}, place()};
  }

 private:
  virtual std::optional<convoy::OnGpu> place() const = 0;
};

class HostDevice final : public Device {
 public:
  std::span<float> Allocate(size_t count) override { return buffers_.emplace_back(count); }
  void Write(std::span<const float> values, float* to) override { std::ranges::copy(values, to); }
  void Run(const Kernel& kernel, size_t count) override { RunOnHost(kernel, count); }

 private:
  std::optional<convoy::OnGpu> place() const override { return std::nullopt; }

  std::deque<std::vector<float>> buffers_;
};

// `gpu` must be the calling thread's current CUDA device.
std::unique_ptr<Device> MakeGpuDevice(int gpu);

}  // namespace spirals
