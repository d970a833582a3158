// Implements ToDevice with libtorch's streams and events for any device, so that it needs no header
// of CUDA.
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <memory>
#include <utility>

#include "convoy/torch/to_device.h"

namespace convoy::detail {
namespace {

// Queues a copy on the current stream. libtorch keeps the pinned memory until the copy is done.
at::Tensor StartUpload(const at::Tensor& tensor, c10::Device device) {
  if (tensor.layout() != at::kStrided) {
    ThrowIfFailed(absl::InvalidArgumentError(
        "ToDevice got a sparse tensor. Have the map return its indices and values instead."));
  }
  // pin_memory keeps the strides, so it would pin a slice's gaps and refuse an expanded tensor.
  at::Tensor source = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
  if (device.is_cuda()) source = source.pin_memory();
  return source.to(source.options().device(device), /*non_blocking=*/true);
}

}  // namespace

TensorUploader::TensorUploader(c10::Device device) {
  if (device.is_cpu()) return;
  const c10::impl::VirtualGuardImpl backend(device.type());
  stream_ = backend.getStreamFromGlobalPool(device.has_index() ? device : backend.getDevice());
}

std::function<absl::Status()> TensorUploader::Send(std::span<at::Tensor* const> tensors) const {
  if (!stream_) return nullptr;
  const c10::Device device = stream_->device();
  const c10::impl::VirtualGuardImpl backend(device.type());
  // A new thread's device is the first GPU, where any call would cost this rank a CUDA context.
  backend.setDevice(device);
  const c10::StreamGuard on_copy_stream(*stream_);
  std::vector<at::Tensor> copies;
  for (at::Tensor* tensor : tensors) {
    if (!tensor->defined() || !tensor->is_cpu()) continue;
    *tensor = copies.emplace_back(StartUpload(*tensor, device));
  }
  const auto copied = std::make_shared<c10::Event>(device.type());
  copied->record(*stream_);

  return [backend, device, copied, copies = std::move(copies)] {
    const c10::Stream current = backend.getStream(device);
    copied->block(current);
    // The caching allocator knows this memory as the copy stream's. Without this call it would give
    // it to a later batch as soon as the host drops it, while the step's kernels still read it.
    for (const at::Tensor& copy : copies) {
      backend.recordDataPtrOnStream(copy.storage().data_ptr(), current);
    }
    return absl::OkStatus();
  };
}

}  // namespace convoy::detail
