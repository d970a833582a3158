#include "adapters/torch/state/optimizer_state.h"

#include <unordered_map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/state/state_key.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

// If the user gives a State for the optimizer, it is saved directly under the optimizer's name.
// What convoy saves then goes under "stock/" for a libtorch optimizer, and "own/" for any other.
constexpr const char* kStockPrefix = "stock/";
constexpr const char* kOwnPrefix = "own/";

// The base class's get_lr throws, and nothing else tells whether it was overridden.
bool HasLearningRates(const torch::optim::Optimizer& optimizer) {
  try {
    for (const auto& group : optimizer.param_groups()) group.options().get_lr();
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

std::string StatePrefix(const std::string& parameter) { return "state/" + parameter + "/"; }

}  // namespace

absl::StatusOr<std::shared_ptr<OptimizerState>> OptimizerState::Create(
    Job& job, torch::optim::Optimizer& optimizer, NamedTensors parameters,
    std::shared_ptr<State> moments, const DataParallelOptions& options) {
  std::shared_ptr<OptimizerState> state(new OptimizerState(job, optimizer));
  state->name_ = options.optimizer_name;
  state->stock_ = OptimizerKind::OfStock(optimizer);
  state->moments_ = std::move(moments);
  state->own_ = options.optimizer_state;
  if (auto* itself = dynamic_cast<State*>(&optimizer); itself != nullptr && !state->own_) {
    state->own_ = std::shared_ptr<State>(std::shared_ptr<void>(), itself);  // The user owns it.
  }
  if (!state->own_ && (state->stock_ == nullptr || !state->stock_->IsExactly(optimizer))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The optimizer is ",
        state->stock_ == nullptr ? "none of libtorch's own" : "a subclass of one of libtorch's",
        ", so a resume would lose any state of its own. List that in DataParallelOptions, as in "
        "`.optimizer_state = convoy::StateOf({{\"steps\", optimizer.steps}})`, or give StateOf({}) "
        "if it has none."));
  }
  if (state->stock_ != nullptr || HasLearningRates(optimizer)) {
    const OptimizerKind& kind = state->stock_ != nullptr ? *state->stock_ : OptimizerKind::Own();
    state->options_.emplace(job, optimizer, kind, parameters, options);
  }
  state->parameters_ = std::move(parameters);
  return state;
}

void OptimizerState::AddTo(Scaffold& scaffold, const std::shared_ptr<OptimizerState>& state) {
  if (state->options_)
    ProgramValues::AddTo(scaffold, state->name_, state->options_->program_values());
  scaffold.AddState(state->name_, state);
}

absl::Status OptimizerState::Save(StateWriter& writer) const {
  if (stock_ != nullptr) {
    const std::string prefix = own_ ? kStockPrefix : "";
    options_->Save(writer, prefix + stock_->name() + "/");
    if (moments_) return moments_->Save(writer);
    for (const auto& [name, parameter] : parameters_) {
      const auto entry = optimizer_.state().find(KeyIn(optimizer_.state(), parameter));
      if (entry == optimizer_.state().end()) continue;
      stock_->SaveState(writer, prefix + StatePrefix(name), *entry->second);
    }
  } else if (options_) {
    options_->Save(writer, kOwnPrefix);
  }
  return own_ ? own_->Save(writer) : absl::OkStatus();
}

absl::Status OptimizerState::Restore(StateReader& reader) {
  if (!own_) return RestoreStock(reader, "");
  const auto has_stock_under = [&](const std::string& prefix) {
    return stock_ != nullptr && reader.Find(prefix + stock_->name() + "/0/lr");
  };
  if (has_stock_under(kStockPrefix)) {
    CONVOY_RETURN_IF_ERROR(RestoreStock(reader, kStockPrefix));
    return own_->Restore(reader);
  }
  if (has_stock_under("") && !reader.Find(absl::StrCat(kOwnPrefix, "0/lr"))) {
    if (job_.is_chief()) {
      job_.log().Info(absl::StrCat("The checkpoint has '", name_, "' as a plain ", stock_->name(),
                                   ", so its optimizer_state starts as the program gives it."));
    }
    return RestoreStock(reader, "");
  }
  CONVOY_RETURN_IF_ERROR(own_->Restore(reader));
  return options_ ? options_->Restore(reader, kOwnPrefix) : absl::OkStatus();
}

absl::Status OptimizerState::RestoreStock(StateReader& reader, const std::string& prefix) {
  CONVOY_RETURN_IF_ERROR(options_->Restore(reader, prefix + stock_->name() + "/"));
  if (moments_) return moments_->Restore(reader);
  std::unordered_map<const void*, const torch::optim::OptimizerOptions*> options_of;
  for (const auto& group : optimizer_.param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      options_of[tensor.unsafeGetTensorImpl()] = &group.options();
    }
  }
  // Adagrad creates its states in its constructor. Keep them, since a parameter that is new since
  // the checkpoint needs one.
  const bool keeps_others = stock_->name() == "adagrad";
  if (!keeps_others) optimizer_.state().clear();
  for (const auto& [name, parameter] : parameters_) {
    auto state = stock_->RestoreState(reader, prefix + StatePrefix(name), parameter,
                                      options_of[parameter.unsafeGetTensorImpl()]);
    if (state) optimizer_.state()[KeyIn(optimizer_.state(), parameter)] = std::move(state);
  }
  return absl::OkStatus();
}

}  // namespace convoy
