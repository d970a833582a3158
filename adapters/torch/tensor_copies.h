#pragma once

#include <cstddef>
#include <vector>

#include "convoy/torch/tensors.h"

namespace convoy {

// Remembers tensors' values, to put them back. Taking the same tensors again reuses the memory.
class TensorCopies {
 public:
  void Take(const NamedTensors& tensors) {
    size_t count = 0;
    for (const auto& [name, tensor] : tensors) {
      // Any other is an expanded constant, which nothing can update in place.
      if (!tensor.is_non_overlapping_and_dense()) continue;
      if (count == copies_.size()) copies_.emplace_back();
      Copy& copy = copies_[count++];
      // Writing through this alias is no change in autograd's eyes, so a live graph stays valid.
      copy.original = tensor.variable_data();
      if (copy.values.defined() && copy.values.sizes() == tensor.sizes() &&
          copy.values.dtype() == tensor.dtype()) {
        copy.values.copy_(copy.original);
      } else {
        copy.values = copy.original.clone();
      }
    }
    copies_.resize(count);
  }

  void PutBack() const {
    for (const Copy& copy : copies_) copy.original.copy_(copy.values);
  }

 private:
  struct Copy {
    at::Tensor original;
    at::Tensor values;
  };

  std::vector<Copy> copies_;
};

}  // namespace convoy
