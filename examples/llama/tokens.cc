#include "examples/llama/tokens.h"

#include <ATen/ATen.h>

#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "convoy/checkpoint/tensor_source.h"
#include "convoy/core/status.h"
#include "convoy/torch/tensors.h"

namespace llama {
namespace {

void Require(bool holds, const std::filesystem::path& path, const std::string& rule) {
  if (holds) return;
  convoy::ThrowIfFailed(
      absl::InvalidArgumentError(absl::StrCat("Cannot use ", path.string(), ": ", rule, ".")));
}

std::map<std::string, at::Tensor> ReadColumns(const std::filesystem::path& path) {
  const auto source = convoy::OpenTensorSource(path).value();
  const auto& specs = source->contents().tensors;
  Require(specs.contains("input_ids"), path, "it must have a tensor 'input_ids'");
  const convoy::Shape& shape = specs.at("input_ids").shape;
  Require(shape.size() == 2 && shape[0] > 0 && shape[1] > 1, path,
          "'input_ids' must have rows of at least two tokens");
  using enum convoy::DType;
  const std::map<convoy::DType, at::ScalarType> integers = {{kBool, at::kBool},
                                                            {kU8, at::kByte},
                                                            {kI16, at::kShort},
                                                            {kI32, at::kInt},
                                                            {kI64, at::kLong}};
  std::map<std::string, at::Tensor> columns;
  for (const auto& [name, spec] : specs) {
    Require(name == "input_ids" || name == "labels" || name == "attention_mask", path,
            absl::StrCat("the model takes no '", name, "', so remove it"));
    Require(spec.shape == shape && integers.contains(spec.dtype), path,
            absl::StrCat("'", name, "' is ", spec.ToString(),
                         ", but must be I64, I32, I16, U8 or BOOL, in the shape of 'input_ids'"));
    const at::Tensor stored = at::empty(shape, integers.at(spec.dtype));
    convoy::ThrowIfFailed(source->Read(name, convoy::ViewOf(stored).bytes()));
    columns[name] = stored.to(at::kLong);
  }
  return columns;
}

}  // namespace

Tokens Tokens::Read(const std::filesystem::path& path, int64_t vocabulary) {
  const std::map<std::string, at::Tensor> columns = ReadColumns(path);
  const auto require_tokens = [&](const char* name, const at::Tensor& tokens) {
    Require((tokens.ge(0) & tokens.lt(vocabulary)).all().item<bool>(), path,
            absl::StrCat("'", name, "' must hold the model's tokens, from 0 to ", vocabulary - 1));
  };
  const at::Tensor& inputs = columns.at("input_ids");
  at::Tensor labels = columns.contains("labels") ? columns.at("labels") : inputs;
  require_tokens("input_ids", inputs);
  require_tokens("labels", labels.masked_fill(labels == kIgnored, 0));
  if (columns.contains("attention_mask")) {
    // No position sees a later one, so padding at the end needs only to be left out of the loss.
    const at::Tensor is_padding = columns.at("attention_mask") == 0;
    Require(!(is_padding.slice(1, 0, -1) > is_padding.slice(1, 1)).any().item<bool>(), path,
            "'attention_mask' may hide only the end of a row, so pad on the right");
    labels = labels.masked_fill(is_padding, kIgnored);
  }
  Tokens tokens{inputs, at::constant_pad_nd(labels.slice(1, 1), {0, 1}, kIgnored)};
  Require(tokens.CountTargets() > 0, path, "all its labels are ignored");
  return tokens;
}

Tokens Tokens::Gather(std::span<const int64_t> indices) const {
  const at::Tensor chosen = convoy::TensorOf(indices);
  return {inputs.index_select(0, chosen), targets.index_select(0, chosen)};
}

double Tokens::CountTargets() const { return targets.ne(kIgnored).sum().item<double>(); }

convoy::Fingerprint Tokens::fingerprint() const {
  return convoy::Fingerprint()
      .Add(convoy::ViewOf(inputs).bytes())
      .Add(convoy::ViewOf(targets).bytes());
}

}  // namespace llama
