// A small network that tells three spirals apart, on flat buffers of floats.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "examples/cuda/device.h"

namespace spirals {

class Network {
 public:
  Network(Device& device, uint64_t seed, size_t most_samples);

  const std::vector<Layer>& layers() const { return layers_; }
  size_t size() const { return layers_.back().offset + layers_.back().size(); }
  std::span<float> parameters() const { return parameters_; }
  std::span<float> gradients() const { return gradients_; }

  // On the spirals' points with these numbers. The two means hold until the next call.
  void Score(std::span<const int64_t> points);
  DeviceScalar loss() const { return {&device_, means_.data()}; }
  DeviceScalar accuracy() const { return {&device_, &means_[1]}; }

  // Of the last Score's loss, last layer first. Calls `launched` once a layer's kernel is queued.
  void Backward(const std::function<void(size_t layer)>& launched);

 private:
  Device& device_;
  std::vector<Layer> layers_;
  std::span<float> parameters_;
  std::span<float> gradients_;
  std::vector<std::span<float>> values_;  // Before each layer, and after the last.
  std::vector<std::span<float>> slopes_;
  std::span<float> labels_;
  std::span<float> results_;
  std::span<float> means_;
  size_t samples_ = 0;
};

}  // namespace spirals
