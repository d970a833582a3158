// libtorch's tensors in collectives and in a State of your own. Tensors are dense, and on the CPU
// or the rank's GPU; these functions throw absl::BadStatusOrAccess for any other.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>
#include <vector>

#include "convoy/core/tensor.h"
#include "convoy/session_manager/state.h"

namespace convoy {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// A view of a contiguous tensor, which must outlive it. On a GPU it has libtorch's current stream.
TensorView ViewOf(const at::Tensor& tensor);

// A new tensor with a copy of host memory, such as of a batch's indices.
at::Tensor TensorOf(const ConstTensorView& view);

// As StateWriter::Write and StateReader::Read, for a tensor of any memory layout.
void WriteTensor(StateWriter& writer, absl::string_view name, const at::Tensor& tensor,
                 const WriteOptions& options = {});
bool ReadTensorInto(StateReader& reader, absl::string_view name, const at::Tensor& out);

// A new tensor with whatever dtype and shape were saved; undefined if nothing was. It is on the
// device of `like`, or else the CPU, and takes the memory layout of `like` if it has that one's
// shape.
at::Tensor ReadNewTensor(StateReader& reader, absl::string_view name, const at::Tensor& like = {});

}  // namespace convoy
