#include "adapters/torch/replica.h"

#include <ATen/autocast_mode.h>

#include <map>
#include <unordered_set>
#include <utility>

#include "adapters/torch/saved_gradients.h"
#include "adapters/torch/tensor_spec.h"
#include "core/macros.h"
#include "session_manager/internals.h"

namespace convoy {
namespace {

// Tied weights have several names; the first stands for all.
NamedTensors WithoutRepeats(NamedTensors tensors) {
  std::unordered_set<const void*> seen;
  std::erase_if(tensors, [&](const auto& named) {
    return !seen.insert(named.second.unsafeGetTensorImpl()).second;
  });
  return tensors;
}

// Autocast keeps its 16-bit copy of a weight until told otherwise, and in C++ nothing tells it. A
// copy is stale once the weight changes, and one made without gradients passes none back.
void ForgetAutocastWeights() { at::autocast::clear_cache(); }

}  // namespace

DataParallel::Replica::Replica(const Scaffold& scaffold, ModelTensors model,
                               torch::optim::Optimizer& optimizer,
                               const DataParallelOptions& options)
    : ranks_(scaffold.job().size()),
      model_(std::move(model)),
      distinct_parameters_(WithoutRepeats(model_.parameters)),
      optimizer_(optimizer),
      share_buffers_(options.share_buffers),
      gradient_hooks_(options.gradient_hooks),
      masters_(std::make_shared<MasterState>(distinct_parameters_, options.masters)),
      sync_(distinct_parameters_, options.sync, FindSibling(scaffold)),
      bad_gradient_(distinct_parameters_, options.check_own_gradients) {
  for (const auto& group : optimizer_.param_groups()) {
    first_options_.push_back(group.options().clone());
  }
  if (options.average_decay > 0) {
    average_ = std::make_shared<WeightAverage>(distinct_parameters_, options.average_decay);
  }
}

absl::Status DataParallel::Replica::Update(Step& step) {
  CONVOY_ASSIGN_OR_RETURN(const bool finite, sync_.Settle());
  if (finite) {
    masters_->TakeGradients();
    RunGradientHooks(step);
    optimizer_.step();
  } else {
    bad_gradient_.Mark(step);
    buffers_before_.PutBack();  // A NaN would stay in batch-norm statistics for good.
  }
  return FinishUpdate(step, /*updated=*/finite);
}

at::Tensor DataParallel::Replica::Update(Step& step, const std::function<at::Tensor()>& closure) {
  at::Tensor first_loss = optimizer_.step([&] {
    DropGradients();
    PublishWeights();
    at::Tensor loss = closure().detach().clone();
    const bool finite = sync_.Settle().value();
    masters_->TakeGradients();
    if (finite) {
      RunGradientHooks(step);
    } else {
      bad_gradient_.Mark(step);
    }
    // The line search must take the same turns on every rank.
    const ReduceOptions mean{.op = ReduceOp::kMean, .weight = step.samples(), .label = "the loss"};
    ThrowIfFailed(step.communicator().AllReduce(ViewOf(loss), mean).Wait());
    return loss;
  });
  ThrowIfFailed(FinishUpdate(step, /*updated=*/true));
  return first_loss;
}

void DataParallel::Replica::SetLearningRate(double rate) {
  auto& groups = optimizer_.param_groups();
  for (size_t i = 0; i < groups.size(); ++i) {
    const double base = i < first_options_.size() ? first_options_.front()->get_lr() : 0;
    groups[i].options().set_lr(base > 0 ? rate * (first_options_[i]->get_lr() / base) : rate);
  }
}

void DataParallel::Replica::StepBegins(Step& step) {
  ForgetAutocastWeights();
  sync_.BeginStep(step);
  if (share_buffers_) buffers_before_.Take(model_.buffers);
}

void DataParallel::Replica::StepEnds(bool completed) noexcept {
  sync_.EndStep();
  if (!completed) DropGradients();
}

// The weights may be swapped for their average.
void DataParallel::Replica::EvaluationBegins() { ForgetAutocastWeights(); }
void DataParallel::Replica::EvaluationEnds() { ForgetAutocastWeights(); }

absl::Status DataParallel::Replica::Save(StateWriter& writer) const {
  for (const auto& [name, tensor] : model_.parameters) {
    WriteTensor(writer, name, tensor, {.must_be_finite = true});
  }
  for (const auto& [name, tensor] : model_.buffers) WriteTensor(writer, name, tensor);
  SaveGradients(writer, distinct_parameters_, sync_.replicated(), ranks_);
  return absl::OkStatus();
}

absl::Status DataParallel::Replica::Restore(StateReader& reader) {
  ForgetAutocastWeights();
  for (const auto& [name, tensor] : model_.parameters) ReadTensorInto(reader, name, tensor);
  for (const auto& [name, tensor] : model_.buffers) ReadTensorInto(reader, name, tensor);
  CONVOY_ASSIGN_OR_RETURN(const bool replicated,
                          RestoreGradients(reader, distinct_parameters_, ranks_));
  sync_.set_replicated(replicated);
  return absl::OkStatus();
}

const AutogradSync* DataParallel::Replica::FindSibling(const Scaffold& scaffold) {
  for (const auto& [name, state] : StatesOf(scaffold)) {
    if (const auto* replica = dynamic_cast<const Replica*>(state.get())) return &replica->sync_;
  }
  return nullptr;
}

void DataParallel::Replica::RunGradientHooks(Step& step) const {
  if (gradient_hooks_.empty() && norm_logs_.empty()) return;
  NamedTensors gradients;
  for (const auto& [name, tensor] : masters_->optimized()) {
    if (tensor.grad().defined()) gradients.emplace_back(name, tensor.grad());
  }
  const c10::NoGradGuard no_grad;
  for (const auto& log : norm_logs_) log->Measure(gradients);
  for (const GradientHook& hook : gradient_hooks_) hook(step, gradients);
}

void DataParallel::Replica::DropGradients() {
  sync_.DropGradients();
  masters_->DropGradients();
  bad_gradient_.Forget();
}

// Makes the next forward pass see what the optimizer has done.
void DataParallel::Replica::PublishWeights() const {
  masters_->RoundIntoParameters();
  ForgetAutocastWeights();
}

absl::Status DataParallel::Replica::FinishUpdate(Step& step, bool updated) {
  DropGradients();
  if (updated) PublishWeights();
  if (updated && average_) average_->Update();
  if (!share_buffers_ || model_.buffers.empty()) return absl::OkStatus();
  std::map<bool, std::vector<TensorView>> by_place;
  for (const auto& [name, buffer] : model_.buffers) {
    // Any other is an expanded constant, which nothing can update in place.
    if (buffer.is_non_overlapping_and_dense())
      by_place[buffer.is_cpu()].push_back(MemoryOf(buffer));
  }
  for (const auto& [is_cpu, buffers] : by_place) {
    CONVOY_RETURN_IF_ERROR(step.communicator().Broadcast(buffers).Wait());
  }
  return absl::OkStatus();
}

}  // namespace convoy
