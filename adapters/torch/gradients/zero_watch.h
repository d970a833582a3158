// Notices that a program has zeroed a model's gradients.
#pragma once

#include <cstdint>

#include "convoy/torch/tensors.h"

namespace convoy {

// Watches one gradient as a sample of all, and reads its values only if it has been written to.
class ZeroWatch {
 public:
  // Starts watching the first gradient that is defined. Call it after a backward pass.
  void Begin(const NamedTensors& parameters) {
    End();
    for (const auto& [name, parameter] : parameters) {
      if (!parameter.grad().defined()) continue;
      parameter_ = parameter;
      gradient_ = parameter.grad().unsafeGetTensorImpl();
      version_ = parameter.grad()._version();
      return;
    }
  }

  void End() { parameter_.reset(); }

  bool WereZeroed() const {
    if (!parameter_.defined()) return false;
    const at::Tensor& gradient = parameter_.grad();
    if (!gradient.defined()) return true;
    if (gradient.unsafeGetTensorImpl() == gradient_ && gradient._version() == version_)
      return false;
    return gradient.layout() == at::kStrided && gradient.eq(0).all().item<bool>();
  }

 private:
  at::Tensor parameter_;
  const void* gradient_ = nullptr;
  int64_t version_ = 0;
};

}  // namespace convoy
