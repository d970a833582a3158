// An in-memory data set of labelled images, which yields batches as tensors.
#pragma once

#include <torch/types.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "convoy/input/fingerprint.h"
#include "examples/mnist/idx.h"

namespace mnist {

// N images, as N x 1 x 28 x 28 with pixels in [0, 1], and their N labels.
using Batch = std::pair<torch::Tensor, torch::Tensor>;

// Keeps the images as bytes, and converts them to tensors one batch at a time.
class Dataset {
 public:
  explicit Dataset(LabelledImages data) : data_(std::move(data)) {}

  int64_t size() const { return std::ssize(data_.labels); }

  convoy::Fingerprint fingerprint() const {
    return convoy::Fingerprint()
        .Add(std::as_bytes(std::span(data_.pixels)))
        .Add(std::as_bytes(std::span(data_.labels)));
  }

  Batch All() const {
    std::vector<int64_t> indices(size());
    std::iota(indices.begin(), indices.end(), 0);
    return Gather(indices);
  }

  Batch Gather(std::span<const int64_t> indices) const {
    torch::Tensor images = torch::empty({std::ssize(indices), 1, kSide, kSide});
    torch::Tensor labels = torch::empty({std::ssize(indices)}, torch::kLong);
    auto* pixel = images.data_ptr<float>();
    auto* label = labels.data_ptr<int64_t>();
    for (const int64_t index : indices) {
      const std::span source(&data_.pixels[index * kSide * kSide], kSide * kSide);
      pixel = std::ranges::transform(source, pixel, ToUnit).out;
      *label++ = data_.labels[index];
    }
    return {std::move(images), std::move(labels)};
  }

 private:
  static float ToUnit(uint8_t byte) { return static_cast<float>(byte) / 255.0F; }

  LabelledImages data_;
};

}  // namespace mnist
