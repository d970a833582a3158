#include "adapters/torch/parts/part_gradients.h"

#include <ATen/ops/full.h>

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/cuda.h"
#include "adapters/torch/tensor_spec.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/macros.h"

namespace convoy {

at::ScalarType PartGradients::DTypeOnWire(const at::Tensor& parameter) const {
  if (!wire_dtype_ || parameter.scalar_type() != at::kFloat) return parameter.scalar_type();
  return wire_dtype_ == DType::kBF16 ? at::kBFloat16 : at::kHalf;
}

absl::StatusOr<at::Tensor> PartGradients::OnWire(size_t index, at::Tensor gradient) const {
  if (wire_dtype_ && wire_dtype_ != DType::kBF16 && wire_dtype_ != DType::kF16) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Gradients cannot travel as ", DTypeName(*wire_dtype_), ". Choose BF16 or F16."));
  }
  const auto& [name, parameter] = parameters_[index];
  CONVOY_ASSIGN_OR_RETURN(gradient, OwnDenseGradient(name, std::move(gradient)));
  return gradient.to(DTypeOnWire(parameter));
}

at::Tensor PartGradients::Nothing(size_t index) const {
  const at::Tensor& parameter = parameters_[index].second;
  return at::full(parameter.sizes(), -0.0, parameter.options().dtype(DTypeOnWire(parameter)));
}

absl::Status PartGradients::Add(int part, double weight, std::vector<at::Tensor> gradients) {
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (weight == 0) gradients[i].reset();
    if (!gradients[i].defined()) continue;
    CONVOY_ASSIGN_OR_RETURN(gradients[i], OnWire(i, std::move(gradients[i])));
  }
  return AddNode({{part, part + 1}, weight}, std::move(gradients));
}

absl::Status PartGradients::AddNode(const PartStack::Node& node,
                                    std::vector<at::Tensor> gradients) {
  stack_.Push(node);
  values_.push_back(std::move(gradients));
  while (stack_.CanMerge()) CONVOY_RETURN_IF_ERROR(MergeLastTwo());
  return absl::OkStatus();
}

std::vector<at::Tensor> PartGradients::TakeRoot() {
  return std::move(std::exchange(values_, {}).front());
}

absl::Status PartGradients::MergeLastTwo() {
  const PartStack::Factors factors = stack_.Merge();
  const std::vector<at::Tensor> right = std::move(values_.back());
  values_.pop_back();
  std::vector<at::Tensor>& left = values_.back();
  const auto data_of = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.data_ptr() : nullptr;
  };

  std::map<DType, std::vector<BlendPiece>> pieces;
  for (size_t i = 0; i < left.size(); ++i) {
    const void* const left_data = data_of(left[i]);
    if (!left[i].defined()) left[i] = right[i];
    if (!left[i].defined() || left[i].numel() == 0) continue;
    const Memory out = MemoryOf(left[i]);
    pieces[out.dtype].push_back({.out = out.bytes.data(),
                                 .left = left_data,
                                 .right = data_of(right[i]),
                                 .elements = out.elements(),
                                 .left_factor = factors.left,
                                 .right_factor = factors.right});
  }
  for (const auto& [dtype, list] : pieces) {
    const std::optional<OnGpu> place = PlaceOf(parameters_.front().second.device());
    CONVOY_RETURN_IF_ERROR(BlendPieces(ranks_, place, dtype, list));
  }
  return absl::OkStatus();
}

bool PartGradients::Has(size_t index) const {
  return std::ranges::any_of(values_, [&](const auto& block) { return block[index].defined(); });
}

absl::StatusOr<std::vector<at::Tensor>> PartGradients::Finish(const PartPlan& plan,
                                                              std::span<const std::byte> used,
                                                              bool whole) {
  std::map<DType, std::vector<std::vector<Memory>>> blocks_by_dtype;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (used[i] == std::byte{0}) continue;
    for (size_t b = 0; b < values_.size(); ++b) {
      at::Tensor& value = values_[b][i];
      if (!value.defined()) value = Nothing(i);
      const Memory memory = MemoryOf(value);
      auto& blocks = blocks_by_dtype.try_emplace(memory.dtype, values_.size()).first->second;
      blocks[b].push_back(memory);
    }
  }
  for (const auto& [dtype, blocks] : blocks_by_dtype) {
    CONVOY_RETURN_IF_ERROR(FinishPartTree(ranks_, plan, blocks));
    if (whole) CONVOY_RETURN_IF_ERROR(ranks_.services().GatherSlices(blocks.front(), "gradients"));
  }
  std::vector<at::Tensor> means = TakeRoot();
  for (size_t i = 0; i < means.size(); ++i) {
    if (means[i].defined()) means[i] = means[i].to(parameters_[i].second.scalar_type());
  }
  return means;
}

}  // namespace convoy
