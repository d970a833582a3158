// A backup of tensors' values, for undoing a bad step or an evaluation.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "convoy/torch/tensors.h"

namespace convoy {

// Take copies the values of some tensors, and PutBack writes them back. Taking the same tensors
// again reuses the memory of the copies.
class TensorCopies {
 public:
  void Take(const NamedTensors& tensors) {
    size_t count = 0;
    for (const auto& [name, tensor] : tensors) {
      // A tensor that is not dense is an expanded constant, which nothing can update in place.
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
        // Autograd does not see a write through this alias, so a live graph stays valid.
        copy.original.variable_data().copy_(copy.values);
      } else {
        // The tensor's shape, dtype or device has changed since Take.
        copy.original.set_data(copy.values.clone());
      }
    }
  }

  bool empty() const { return copies_.empty(); }

  // Calls visit(original, values) for each copy that PutBack could write back byte by byte on
  // `device`. Returns whether that was so for all of them.
  bool ForEachPlainCopy(c10::Device device, const auto& visit) const {
    return std::ranges::all_of(copies_, [&](const Copy& copy) {
      const bool is_plain = copy.Fits() && copy.values.device() == device &&
                            copy.values.strides() == copy.original.strides();
      if (is_plain) visit(copy.original, copy.values);
      return is_plain;
    });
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
