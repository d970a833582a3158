// Mixed precision for a scope, as `with torch.autocast(...)` gives it in Python.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

namespace convoy {

// While this object lives, ops such as matrix products and convolutions compute in 16 bits on the
// calling thread, and the weights stay as they are. Put it around the forward pass and the loss,
// and call `backward()` after it has ended:
//
//   const auto loss_of = [&](const torch::Tensor& x, const torch::Tensor& y) {
//     const convoy::Autocast autocast(device);
//     return torch::cross_entropy_loss(model->forward(x), y);
//   };
//
// Scopes nest, and each restores the setting that it found. libtorch caches its 16-bit copy of each
// weight. That cache is cleared when the outermost scope ends, and wherever the dtype changes.
//
// It needs no job, and sends nothing to other ranks. Destroy it on the thread that made it.
class [[nodiscard]] Autocast {
 public:
  // Begins a scope for the ops on all devices of the type of `device`, which is the CPU or a CUDA
  // GPU. `dtype` is at::kBFloat16 or at::kHalf. If `enabled` is false, `dtype` is ignored and the
  // ops keep their inputs' precision, also inside an outer scope.
  //
  // Throws absl::BadStatusOrAccess for another device or dtype, and for float16 on the CPU with a
  // libtorch older than 2.2.
  explicit Autocast(c10::Device device, at::ScalarType dtype = at::kBFloat16, bool enabled = true);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  at::ScalarType previous_dtype_;
};

}  // namespace convoy
