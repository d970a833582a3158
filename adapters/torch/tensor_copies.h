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
      copy.original = tensor;
      if (copy.Fits()) {
        copy.values.copy_(tensor.variable_data());
      } else {
        copy.values = tensor.variable_data().clone();
      }
    }
    copies_.resize(count);
  }

  void PutBack() const {
    for (const Copy& copy : copies_) {
      if (copy.Fits()) {
        // Writing through this alias is no change in autograd's eyes, so a live graph stays valid.
        copy.original.variable_data().copy_(copy.values);
      } else {
        copy.original.set_data(copy.values.clone());  // It has been resized meanwhile.
      }
    }
  }

 private:
  struct Copy {
    bool Fits() const {
      return values.defined() && values.sizes() == original.sizes() &&
             values.dtype() == original.dtype() && values.device() == original.device();
    }

    at::Tensor original;
    at::Tensor values;
  };

  std::vector<Copy> copies_;
};

}  // namespace convoy
