// Makes a pipeline deliver its batches in GPU memory, for programs that use CUDA without libtorch.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "convoy/core/tensor.h"
#include "convoy/input/pipeline.h"

namespace convoy {

// A batch of arrays in GPU memory. Copies are cheap, and share the memory. It is used again once
// the last copy is gone and the GPU has finished what was queued on the batch's stream until then.
class GpuBatch {
 public:
  // Makes a batch of the arrays `arrays`, whose memory `owner` keeps alive. ToGpu calls it.
  GpuBatch(std::vector<TensorView> arrays, std::shared_ptr<void> owner)
      : arrays_(std::move(arrays)), owner_(std::move(owner)) {}

  // The number of arrays that the map has returned.
  size_t size() const { return arrays_.size(); }
  // One of these arrays, in the map's order. Its address is aligned to 256 bytes on a GPU.
  const TensorView& operator[](size_t index) const { return arrays_.at(index); }

 private:
  std::vector<TensorView> arrays_;
  std::shared_ptr<void> owner_;
};

namespace detail {

// Copies batches to a rank's GPU, through pinned memory and on a stream of its own. Thread-safe.
class GpuUploader {
 public:
  static absl::StatusOr<std::shared_ptr<GpuUploader>> Create(const Job& job, CUstream_st* stream);
  virtual ~GpuUploader() = default;

  virtual absl::StatusOr<InTransit<GpuBatch>> Send(std::span<const ConstTensorView> arrays) = 0;
};

}  // namespace detail

// Wraps a pipeline's map, so that the pipeline yields a GpuBatch:
//
//   AddPipeline(scaffold, files, options, ToGpu(job, stream, Decode));
//
// `map` returns a vector of numbers, or a pair or a tuple of such vectors, or a StatusOr of either.
// The pipeline's threads put these into pinned memory, and copy them to the GPU on a stream of
// their own. Taking a batch makes `stream` wait for its copy, and never makes the host wait. Use
// the batch only on `stream`, which must outlive the scaffold and the batches.
//
// Call it after Job::ChooseDevice. If that has chosen the CPU, the arrays are in host memory.
// Throws absl::BadStatusOrAccess if the GPU fails.
template <typename Map>
auto ToGpu(const Job& job, CUstream_st* stream, Map map) {
  auto send = [uploader = detail::GpuUploader::Create(job, stream).value()]<typename Made>(
                  const Made& made) {
    const auto send_all = [&](const auto&... arrays) {
      return uploader->Send(std::vector<ConstTensorView>{ConstTensorView(arrays)...});
    };
    if constexpr (std::ranges::range<Made>) {
      return send_all(made);
    } else {
      return std::apply(send_all, made);
    }
  };
  return detail::MapThenSend(std::move(map), std::move(send));
}

}  // namespace convoy
