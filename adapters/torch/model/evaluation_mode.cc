#include "adapters/torch/model/evaluation_mode.h"

#include <ATen/core/stack.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "adapters/torch/gate/dispatch_keys.h"

namespace convoy {
namespace {

void CallAsInEvaluation(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  const auto value = [&](size_t index) -> c10::IValue& {
    return torch::jit::peek(*stack, index, arguments.size());
  };
  // A normalization without running statistics uses the batch's statistics in either mode.
  bool has_modes = !absl::StrContains(op.schema().name(), "norm");
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].name() != "running_mean") continue;
    has_modes = value(i).isTensor() && value(i).toTensor().defined();
  }
  for (size_t i = 0; has_modes && i < arguments.size(); ++i) {
    if (!IsModeArgument(arguments[i])) continue;
    value(i) = value(i).isDouble() ? c10::IValue(0.0) : c10::IValue(false);
  }
  RedispatchAfter(kEvaluationKey, op, keys, stack);
}

std::optional<torch::CppFunction> EvaluationKernelFor(const c10::FunctionSchema& schema) {
  if (absl::StrContains(schema.name(), "backward") ||
      std::ranges::none_of(schema.arguments(), IsModeArgument)) {
    return std::nullopt;
  }
  return torch::CppFunction::makeFromBoxedFunction<&CallAsInEvaluation>();
}

[[maybe_unused]] const bool kHasEvaluationKernels = [] {
  RegisterKernels(kEvaluationKey, EvaluationKernelFor);
  return true;
}();

}  // namespace

bool IsModeArgument(const c10::Argument& argument) {
  const std::string& name = argument.name();
  return name == "train" || name == "training" || name == "use_input_stats" || name == "dropout_p";
}

EvaluationMode::EvaluationMode(std::shared_ptr<const ModelView> model) : model_(std::move(model)) {}

void EvaluationMode::EvaluationBegins() {
  buffers_before_.Take(model_->tensors.buffers);
  modes_before_.clear();
  for (const ModelView::Mode& mode : model_->modes) modes_before_.push_back(mode.get());
  model_->SetModes([](size_t /*index*/) { return false; });
  if (model_->tensors.set_evaluating) model_->tensors.set_evaluating(true);
  if (model_->ignores_mode) switched_ops_.emplace(kEvaluationKey);
  had_gradients_ = c10::GradMode::is_enabled();
  c10::GradMode::set_enabled(false);
}

void EvaluationMode::EvaluationEnds() {
  c10::GradMode::set_enabled(had_gradients_);
  switched_ops_.reset();
  std::exchange(buffers_before_, {}).PutBack();
  model_->SetModes([this](size_t index) { return modes_before_[index]; });
  if (model_->tensors.set_evaluating) model_->tensors.set_evaluating(false);
}

}  // namespace convoy
