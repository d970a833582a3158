#include "adapters/torch/exported/input_check.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

template <typename Index>
absl::Status CheckIndices(const ExportedModel::Input& input, const at::Tensor& tensor) {
  const at::Tensor dense = tensor.contiguous();
  const std::span<const Index> values(dense.data_ptr<Index>(), dense.numel());
  const auto bad = std::ranges::find_if(values, [&](int64_t value) {
    return (value < 0 || value >= *input.limit) && value != input.ignored;
  });
  if (bad == values.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "Row ", (bad - values.begin()) / (dense.numel() / dense.size(0)), " of the input '",
      input.name, "' holds ", *bad, ", but the model takes values from 0 to ", *input.limit - 1,
      input.ignored ? absl::StrCat(", or ", *input.ignored) : "",
      ". Use data with the model's vocabulary or classes."));
}

absl::Status CheckInput(const ExportedModel::Input& input, const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided) {
    return absl::InvalidArgumentError(
        absl::StrCat("The input '", input.name, "' is undefined or sparse. Give a dense tensor."));
  }
  if (tensor.scalar_type() != input.dtype || tensor.dim() == 0 ||
      tensor.sizes().slice(1) != at::IntArrayRef(input.shape)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The input '", input.name, "' is ", c10::toString(tensor.scalar_type()), "[",
        absl::StrJoin(tensor.sizes(), ", "), "], but the model takes ", c10::toString(input.dtype),
        "[rows", input.shape.empty() ? "" : ", ", absl::StrJoin(input.shape, ", "),
        "]. Convert the data, or export the model with an example like it."));
  }
  if (!input.limit || !tensor.is_cpu()) return absl::OkStatus();
  if (input.dtype == at::kLong) return CheckIndices<int64_t>(input, tensor);
  if (input.dtype == at::kInt) return CheckIndices<int32_t>(input, tensor);
  return CheckIndices<uint8_t>(input, tensor);
}

}  // namespace

absl::Status CheckBatch(const std::vector<ExportedModel::Input>& inputs,
                        const std::vector<at::Tensor>& batch) {
  if (batch.size() != inputs.size()) {
    const auto quote = [](std::string* out, const ExportedModel::Input& input) {
      absl::StrAppend(out, "'", input.name, "'");
    };
    return absl::InvalidArgumentError(
        absl::StrCat("The model takes ", absl::StrJoin(inputs, ", ", quote), ", but the batch has ",
                     batch.size(), " tensors. Give one for each, in that order."));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    CONVOY_RETURN_IF_ERROR(CheckInput(inputs[i], batch[i]));
    if (batch[i].size(0) != batch[0].size(0)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The input '", inputs[i].name, "' has ", batch[i].size(0), " rows, but '", inputs[0].name,
          "' has ", batch[0].size(0), ". Give each one row for every sample."));
    }
  }
  return absl::OkStatus();
}

}  // namespace convoy
