// A scope guard for bfloat16 mixed precision, since Python's torch.autocast has no C++ counterpart.
#pragma once

#include <ATen/autocast_mode.h>
#include <torch/version.h>

namespace lm {

// While this object lives, matrix products on the calling thread run in bfloat16. Code that changes
// the weights must clear autocast's cache, as DataParallel does.
class Bf16Autocast {
 public:
  explicit Bf16Autocast(at::Device device, bool enabled = true) : device_(device.type()) {
    Set(enabled);
  }
  Bf16Autocast(const Bf16Autocast&) = delete;
  Bf16Autocast& operator=(const Bf16Autocast&) = delete;
  ~Bf16Autocast() { Set(false); }

 private:
  void Set(bool enabled) const {
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 204
    at::autocast::set_autocast_dtype(device_, at::kBFloat16);
    at::autocast::set_autocast_enabled(device_, enabled);
#else
    at::autocast::set_autocast_gpu_dtype(at::kBFloat16);
    (device_ == at::kCPU ? at::autocast::set_cpu_enabled : at::autocast::set_enabled)(enabled);
#endif
  }

  at::DeviceType device_;
};

}  // namespace lm
