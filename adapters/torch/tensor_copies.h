#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "adapters/torch/tensor_spec.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Remembers tensors' bits, to put them back.
class TensorCopies {
 public:
  void Take(const NamedTensors& tensors) {
    size_t count = 0;
    for (const auto& [name, tensor] : tensors) {
      // Any other is an expanded constant, which nothing can update in place.
      if (!tensor.is_non_overlapping_and_dense()) continue;
      if (count == copies_.size()) copies_.emplace_back();
      const std::span<const std::byte> bytes = MemoryOf(tensor).bytes();
      copies_[count].tensor = tensor;
      copies_[count++].bytes.assign(bytes.begin(), bytes.end());
    }
    copies_.resize(count);
  }

  void PutBack() const {
    for (const Copy& copy : copies_) {
      const std::span<std::byte> bytes = MemoryOf(copy.tensor).bytes();
      if (bytes.size() == copy.bytes.size()) std::ranges::copy(copy.bytes, bytes.data());
    }
  }

 private:
  struct Copy {
    at::Tensor tensor;
    std::vector<std::byte> bytes;
  };

  std::vector<Copy> copies_;
};

}  // namespace convoy
