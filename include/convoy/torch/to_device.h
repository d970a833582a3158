// Makes a pipeline deliver its tensors on a GPU, without a wait in the step.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "convoy/input/pipeline.h"
#include "convoy/torch/detail/for_each_tensor.h"

namespace convoy {
namespace detail {

// Copies tensors to a device, on a stream that the copies of this object share. Thread-safe.
class TensorUploader {
 public:
  explicit TensorUploader(c10::Device device);

  // Replaces the tensors that are on the CPU with copies that are under way, and returns what
  // InTransit::receive must do.
  std::function<absl::Status()> Send(std::span<at::Tensor* const> tensors) const;

 private:
  std::optional<c10::Stream> stream_;  // Empty if the device is the CPU.
};

}  // namespace detail

// Wraps a pipeline's map, so that the tensors of each batch arrive on `device`:
//
//   AddPipeline(scaffold, files, options, ToDevice(device, Decode));
//
// The pipeline's threads put each CPU tensor into pinned memory, and copy it on a stream of their
// own. Taking a batch makes the current stream of the taking thread wait for the copies, and never
// makes the host wait. Use the tensors on that stream. If `device` is the CPU, nothing is copied.
//
// The batch may be a tensor, a torch::data::Example, a plain struct of up to 8 fields, a pair, a
// tuple, an optional or a container, nested in any way. Numbers and strings stay as they are. Any
// other type needs a method `auto Tensors() { return std::tie(x, y); }`, with which a struct can
// also keep some tensors on the CPU. The tensors must be dense.
template <typename Map>
auto ToDevice(c10::Device device, Map map) {
  auto send = [uploader = detail::TensorUploader(device)]<typename Batch>(Batch batch) {
    std::vector<at::Tensor*> tensors;
    detail::ForEachTensor(batch, [&](at::Tensor& tensor) { tensors.push_back(&tensor); });
    auto receive = uploader.Send(tensors);
    using Sent = detail::InTransit<Batch>;
    return absl::StatusOr<Sent>(Sent{std::move(batch), std::move(receive)});
  };
  return detail::MapThenSend(std::move(map), std::move(send));
}

}  // namespace convoy
