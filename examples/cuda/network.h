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

  // Runs the forward pass on the points with these numbers. loss() and accuracy() then hold the
  // batch's means until the next call.
  void Score(std::span<const int64_t> points);
  convoy::TensorView loss() const { return device_.View(means_.data(), {}); }
  convoy::TensorView accuracy() const { return device_.View(&means_[1], {}); }

  // Computes the gradients of the last Score's loss, last layer first. Calls `launched` as soon as
  // a layer's kernel is queued.
  void Backward(const std::function<void(size_t layer)>& launched);

 private:
  Device& device_;
  std::vector<Layer> layers_;
  std::span<float> parameters_;
  std::span<float> gradients_;
  std::vector<std::span<float>> values_;  // The input of each layer, and the output of the last.
  std::vector<std::span<float>> slopes_;
  std::span<float> labels_;
  std::span<float> results_;
  std::span<float> means_;
  size_t samples_ = 0;
};

}  // namespace spirals
