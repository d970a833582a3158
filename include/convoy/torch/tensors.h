// Adapts libtorch's tensors for collectives and for a State of your own. Tensors must be dense, and
// on the CPU or the rank's GPU. These functions throw absl::BadStatusOrAccess for any other.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>
#include <vector>

#include "convoy/core/tensor.h"
#include "convoy/session_manager/state.h"

namespace convoy {

// A list of tensors with their names, such as a model's parameters.
using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// Returns a view of a contiguous tensor, which must outlive the view. On a GPU, the view has
// libtorch's current stream.
TensorView ViewOf(const at::Tensor& tensor);

// Returns a new CPU tensor with a copy of the host memory in `view`, such as a batch's indices.
at::Tensor TensorOf(const ConstTensorView& view);

// Calls StateWriter::Write for a tensor of any memory layout. With WriteOptions::lend, convoy keeps
// the tensor alive and watches it, so the program may write to it at any time.
void WriteTensor(StateWriter& writer, absl::string_view name, const at::Tensor& tensor,
                 const WriteOptions& options = {});
// Calls StateReader::Read for a tensor of any memory layout, and returns whether `out` was filled.
bool ReadTensorInto(StateReader& reader, absl::string_view name, const at::Tensor& out);

// Reads `name` into a new tensor of the saved dtype and shape, or returns an undefined tensor if
// nothing was saved. The tensor is on the device of `like`, or else on the CPU. If it has the shape
// of `like`, it also gets its memory layout.
at::Tensor ReadNewTensor(StateReader& reader, absl::string_view name, const at::Tensor& like = {});

}  // namespace convoy
