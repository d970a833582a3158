#include "convoy/torch/autocast.h"

#include <ATen/autocast_mode.h>
#include <torch/version.h>

#include "absl/strings/str_cat.h"
#include "adapters/torch/precision/autocast_setting.h"
#include "convoy/core/status.h"

namespace convoy {

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 204
AutocastSetting ReadAutocast(c10::DeviceType device) {
  return {at::autocast::is_autocast_enabled(device), at::autocast::get_autocast_dtype(device)};
}
#else
AutocastSetting ReadAutocast(c10::DeviceType device) {
  if (device == at::kCPU) {
    return {at::autocast::is_cpu_enabled(), at::autocast::get_autocast_cpu_dtype()};
  }
  return {at::autocast::is_enabled(), at::autocast::get_autocast_gpu_dtype()};
}
#endif

namespace {

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 204
void WriteAutocast(c10::DeviceType device, AutocastSetting setting) {
  at::autocast::set_autocast_dtype(device, setting.dtype);
  at::autocast::set_autocast_enabled(device, setting.enabled);
}
#else
void WriteAutocast(c10::DeviceType device, AutocastSetting setting) {
  if (device == at::kCPU) {
    at::autocast::set_autocast_cpu_dtype(setting.dtype);
    at::autocast::set_cpu_enabled(setting.enabled);
  } else {
    at::autocast::set_autocast_gpu_dtype(setting.dtype);
    at::autocast::set_enabled(setting.enabled);
  }
}
#endif

void SwitchAutocast(c10::DeviceType device, AutocastSetting setting) {
  // The cache knows a copy only by its weight, so it would hand out one of the wrong dtype.
  if (setting.dtype != ReadAutocast(device).dtype) at::autocast::clear_cache();
  WriteAutocast(device, setting);
}

absl::Status CheckAutocast(c10::Device device, at::ScalarType dtype, bool enabled) {
  if (!device.is_cpu() && !device.is_cuda()) {
    return absl::InvalidArgumentError(
        absl::StrCat("Autocast got the device ", device.str(), ". Give the CPU or a CUDA GPU."));
  }
  if (!enabled) return absl::OkStatus();
  if (dtype != at::kBFloat16 && dtype != at::kHalf) {
    return absl::InvalidArgumentError(
        absl::StrCat("Autocast got the dtype ", c10::toString(dtype),
                     ". Give torch::kBFloat16 or torch::kHalf, or pass false for `enabled`."));
  }
  constexpr bool kHasFloat16OnCpu = (TORCH_VERSION_MAJOR * 100) + TORCH_VERSION_MINOR >= 202;
  if (dtype == at::kHalf && device.is_cpu() && !kHasFloat16OnCpu) {
    return absl::FailedPreconditionError(
        absl::StrCat("libtorch ", TORCH_VERSION_MAJOR, ".", TORCH_VERSION_MINOR,
                     " cannot autocast to float16 on the CPU. Use bfloat16, a GPU, or libtorch 2.2 "
                     "or later."));
  }
  return absl::OkStatus();
}

}  // namespace

Autocast::Autocast(c10::Device device, at::ScalarType dtype, bool enabled)
    : device_(device.type()) {
  ThrowIfFailed(CheckAutocast(device, dtype, enabled));
  const AutocastSetting found = ReadAutocast(device_);
  was_enabled_ = found.enabled;
  previous_dtype_ = found.dtype;
  SwitchAutocast(device_, {enabled, enabled ? dtype : found.dtype});
  at::autocast::increment_nesting();
}

Autocast::~Autocast() {
  if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
  SwitchAutocast(device_, {was_enabled_, previous_dtype_});
}

}  // namespace convoy
