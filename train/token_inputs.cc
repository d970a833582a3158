#include "train/token_inputs.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"

namespace convoy::train {
namespace {

absl::Status CannotFill(const std::vector<ModelInput>& inputs) {
  const auto describe = [](std::string* out, const ModelInput& input) {
    absl::StrAppend(out, "'", Printable(input.name), "' with rows of ", input.row.ToString());
  };
  return absl::InvalidArgumentError(absl::StrCat(
      "--data is no safetensors file, and token files cannot fill the model's inputs: ",
      absl::StrJoin(inputs, ", ", describe),
      ". They fill one input of tokens, and 'labels' or 'targets', 'attention_mask' and "
      "'position_ids', all with integer rows of one length. Export the model with those, or give a "
      "safetensors file."));
}

template <typename Element>
void StoreRowAs(std::span<const int64_t> values, const TensorView& tensor, int64_t row) {
  std::ranges::transform(values, reinterpret_cast<Element*>(tensor.data()) + (row * values.size()),
                         [](int64_t value) { return static_cast<Element>(value); });
}

void StoreRow(std::span<const int64_t> values, const TensorView& tensor, int64_t row) {
  switch (tensor.spec().dtype) {
    case DType::kBool:
      return StoreRowAs<bool>(values, tensor, row);
    case DType::kI32:
      return StoreRowAs<int32_t>(values, tensor, row);
    default:
      return StoreRowAs<int64_t>(values, tensor, row);
  }
}

}  // namespace

TokenInputs::Role TokenInputs::RoleOf(const ModelInput& input) {
  if (input.name == "attention_mask") return Role::kMask;
  if (input.name == "position_ids") return Role::kPositions;
  for (const char* name : {"labels", "label", "targets", "target", "y"}) {
    if (input.name == name) return Role::kLabels;
  }
  return Role::kTokens;
}

absl::StatusOr<TokenInputs> TokenInputs::Match(const std::vector<ModelInput>& inputs, Labels labels,
                                               const Scorer& score) {
  TokenInputs matched;
  const ModelInput* of_labels = nullptr;
  for (const ModelInput& input : inputs) {
    const Role role = matched.roles_.emplace_back(RoleOf(input));
    const DType dtype = input.row.dtype;
    if (input.row.shape.size() != 1 || input.row.shape != inputs.front().row.shape ||
        std::ranges::count(matched.roles_, role) > 1 ||
        (dtype != DType::kI64 && dtype != DType::kI32 &&
         (dtype != DType::kBool || role != Role::kMask))) {
      return CannotFill(inputs);
    }
    if (role == Role::kLabels) of_labels = &input;
    if (input.limit && (role == Role::kTokens || role == Role::kLabels)) {
      matched.vocabulary_ = std::min(*input.limit, matched.vocabulary_.value_or(INT64_MAX));
    }
  }
  if (std::ranges::count(matched.roles_, Role::kTokens) == 0) return CannotFill(inputs);
  matched.context_ = inputs.front().row.shape.front();

  if (of_labels == nullptr) {
    if (labels == Labels::kAuto) return matched;
    return absl::InvalidArgumentError(
        "--labels has no effect, since the model takes none. Leave it out.");
  }
  if (labels == Labels::kAuto) {
    CONVOY_ASSIGN_OR_RETURN(labels, matched.ProbeLabels(*of_labels, score));
  }
  matched.labels_ = labels;
  return matched;
}

// Names do not tell whether a model shifts its labels, and with the wrong guess it would learn to
// copy its input or to skip a token. But one that shifts them has no use for the first.
absl::StatusOr<Labels> TokenInputs::ProbeLabels(const ModelInput& labels,
                                                const Scorer& score) const {
  const int64_t tokens = std::min<int64_t>(vocabulary_.value_or(2), 3);
  const auto score_with = [&](int64_t position, int64_t label) {
    TokenInputs probe = *this;
    probe.labels_ = Labels::kSame;
    std::vector<int64_t> window(context_ + 1);
    for (int64_t i = 1; i + 1 < context_; ++i) window[i] = i % tokens;
    const Rows plain = probe.RowsOf(window);
    window[position] = label;
    const auto copy = [&](int64_t first, std::span<const TensorView> batch) {
      absl::Status copied = plain.copy(first, batch);
      StoreRow(std::span(window).first(context_),
               batch[std::ranges::find(roles_, Role::kLabels) - roles_.begin()], 0);
      return copied;
    };
    const Score result = score({.size = 1, .copy = copy});
    return std::pair(std::bit_cast<uint64_t>(result.loss),
                     result.samples);  // NaN equals itself so.
  };
  std::vector<int64_t> others;
  if (labels.ignored) others.push_back(*labels.ignored);
  for (int64_t token = 1; token < tokens; ++token) others.push_back(token);
  const auto usual = score_with(0, 0);
  const auto matters = [&](int64_t position) {
    return std::ranges::any_of(others,
                               [&](int64_t label) { return score_with(position, label) != usual; });
  };
  if (matters(0)) return Labels::kNext;
  if (matters(context_ - 1)) return Labels::kSame;
  return absl::InvalidArgumentError(absl::StrCat(
      "The loss does not show whether the model shifts its '", labels.name,
      "'. Give --labels same if it does, as transformers' models do, or else --labels next."));
}

Rows TokenInputs::RowsOf(std::vector<int64_t> windows) const {
  const int64_t size = std::ssize(windows) / (context_ + 1);
  auto copy = [self = *this, windows = std::move(windows)](int64_t first,
                                                           std::span<const TensorView> batch) {
    const int64_t length = self.context_;
    std::vector<int64_t> constant(length);
    for (size_t i = 0; i < batch.size(); ++i) {
      const Role role = self.roles_[i];
      if (role == Role::kMask) std::ranges::fill(constant, 1);
      if (role == Role::kPositions) std::iota(constant.begin(), constant.end(), 0);
      const bool is_constant = role == Role::kMask || role == Role::kPositions;
      const int64_t shift = role == Role::kLabels && self.labels_ == Labels::kNext ? 1 : 0;
      for (int64_t row = 0; row < batch[i].spec().shape.front(); ++row) {
        const auto tokens =
            std::span(windows).subspan(((first + row) * (length + 1)) + shift, length);
        StoreRow(is_constant ? std::span<const int64_t>(constant) : tokens, batch[i], row);
      }
    }
    return absl::OkStatus();
  };
  return {.size = size, .copy = std::move(copy)};
}

}  // namespace convoy::train
