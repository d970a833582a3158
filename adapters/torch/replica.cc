#include "adapters/torch/replica.h"

#include <ATen/autocast_mode.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "adapters/torch/saved_gradients.h"
#include "adapters/torch/tensor_spec.h"
#include "collectives/engine.h"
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
    : job_(scaffold.job()),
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
    average_ = std::make_shared<WeightAverage>(model_.parameters, options.average_decay);
  }
}

absl::Status DataParallel::Replica::ShardOptimizer() {
  std::optional<double> max_norm;
  if (gradient_hooks_.size() == 1) {
    if (const auto* clipper = gradient_hooks_.front().target<NormClipper>()) {
      max_norm = clipper->max_norm;
      gradient_hooks_.clear();
    }
  }
  CONVOY_ASSIGN_OR_RETURN(sharded_, ShardedUpdate::Create(job_, optimizer_, distinct_parameters_,
                                                          masters_->optimized(), max_norm));
  sync_.AverageSlicesInto(sliced_gradients_.emplace(job_, distinct_parameters_));
  return absl::OkStatus();
}

absl::Status DataParallel::Replica::Update(Step& step) {
  CONVOY_ASSIGN_OR_RETURN(const bool finite, sync_.Settle());
  if (sharded_) return UpdateSlices(step, finite);
  if (finite) {
    masters_->TakeGradients();
    RunGradientHooks(step);
    optimizer_.step();
  } else {
    SkipUpdate(step);
  }
  return FinishUpdate(/*updated=*/finite);
}

absl::Status DataParallel::Replica::UpdateSlices(Step& step, bool finite) {
  CONVOY_ASSIGN_OR_RETURN(const bool sums_are_finite, sliced_gradients_->UncoverAndCheck(step));
  finite &= sums_are_finite;
  const bool has_hooks = HasDueGradientHooks();
  if (has_hooks || !finite) CONVOY_RETURN_IF_ERROR(sliced_gradients_->MakeWhole());
  sliced_gradients_->MoveIntoParameters();
  if (finite) {
    if (has_hooks) masters_->TakeGradients();
    RunGradientHooks(step);
    CONVOY_RETURN_IF_ERROR(sharded_->Run(step));
  } else {
    SkipUpdate(step);
  }
  return FinishUpdate(/*updated=*/finite);
}

void DataParallel::Replica::SkipUpdate(Step& step) const {
  bad_gradient_.Mark(step);
  buffers_before_.PutBack();  // A NaN would stay in batch-norm statistics for good.
}

at::Tensor DataParallel::Replica::Update(Step& step, const std::function<at::Tensor()>& closure) {
  if (sharded_) {
    ThrowIfFailed(absl::InvalidArgumentError(
        "A sharded optimizer takes no closure. Call backward(), and then Update(step)."));
  }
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
  ThrowIfFailed(FinishUpdate(/*updated=*/true));
  return first_loss;
}

void DataParallel::Replica::SetLearningRate(double rate) {
  ThrowIfFailed(CheckGroups());
  auto& groups = optimizer_.param_groups();
  for (size_t i = 0; i < groups.size(); ++i) {
    const double base = first_options_.front()->get_lr();
    groups[i].options().set_lr(base > 0 ? rate * (first_options_[i]->get_lr() / base) : rate);
  }
}

absl::Status DataParallel::Replica::CheckGroups() const {
  if (optimizer_.param_groups().size() == first_options_.size()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "The optimizer's groups have changed since DataParallel::Create, so a restart could not "
      "resume. Give it all groups from the start, and freeze them with requires_grad until "
      "needed.");
}

void DataParallel::Replica::StepBegins(Step& step) {
  ThrowIfFailed(CheckGroups());
  ForgetAutocastWeights();
  // No sooner, so that a fresh run gets all digits of the chief's masters.
  if (sharded_) masters_->KeepOwnSlices(job_);
  sync_.BeginStep(step);
  bypass_watch_.StepBegins(step, distinct_parameters_);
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
  CONVOY_RETURN_IF_ERROR(CheckGroups());
  for (const auto& [name, tensor] : model_.parameters) {
    WriteTensor(writer, name, tensor, {.must_be_finite = true});
  }
  for (const auto& [name, tensor] : model_.buffers) WriteTensor(writer, name, tensor);
  if (sliced_gradients_) {
    sliced_gradients_->Save(writer);
  } else {
    SaveGradients(writer, distinct_parameters_, sync_.replicated(), job_.size());
  }
  return absl::OkStatus();
}

absl::Status DataParallel::Replica::Restore(StateReader& reader) {
  bypass_watch_.Forget();
  ForgetAutocastWeights();
  ReadTensorsInto(reader, model_.parameters);
  ReadTensorsInto(reader, model_.buffers);
  DropGradients();
  CONVOY_ASSIGN_OR_RETURN(const std::vector<at::Tensor> averaged,
                          RestoreGradients(reader, distinct_parameters_, job_.size()));
  sync_.set_replicated(!reader.Find("own_grad/ranks"));
  for (size_t i = 0; i < averaged.size(); ++i) {
    if (!averaged[i].defined()) continue;
    at::Tensor& own = distinct_parameters_[i].second.mutable_grad();
    if (sliced_gradients_) {
      sliced_gradients_->Restore(i, averaged[i]);
    } else {
      own = own.defined() ? own + averaged[i] : averaged[i];  // A sharded run may save both.
    }
  }
  return absl::OkStatus();
}

const AutogradSync* DataParallel::Replica::FindSibling(const Scaffold& scaffold) {
  for (const auto& [name, state] : StatesOf(scaffold)) {
    if (const auto* replica = dynamic_cast<const Replica*>(state.get())) return &replica->sync_;
  }
  return nullptr;
}

bool DataParallel::Replica::HasDueGradientHooks() const {
  return !gradient_hooks_.empty() || std::ranges::any_of(norm_logs_, &GradientNormLog::is_due);
}

void DataParallel::Replica::RunGradientHooks(Step& step) const {
  if (!HasDueGradientHooks()) return;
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
  if (sliced_gradients_) sliced_gradients_->Drop();
  masters_->DropGradients();
  bad_gradient_.Forget();
}

// Makes the next forward pass see what the optimizer has done.
void DataParallel::Replica::PublishWeights() const {
  if (!sharded_) masters_->RoundIntoParameters();
  ForgetAutocastWeights();
}

absl::Status DataParallel::Replica::FinishUpdate(bool updated) {
  bypass_watch_.End();
  DropGradients();
  if (updated) PublishWeights();
  if (updated && average_) average_->Update();
  return share_buffers_ ? ShareBuffers() : absl::OkStatus();
}

absl::Status DataParallel::Replica::ShareBuffers() const {
  CollectiveEngine& engine = EngineOf(job_.communicator());
  for (const bool on_cpu : {false, true}) {
    auto broadcast = engine.NewCollective(Signature::Kind::kBroadcast, "buffers");
    for (const auto& [name, buffer] : model_.buffers) {
      // Any other is an expanded constant, which nothing can update in place.
      if (buffer.is_cpu() == on_cpu && buffer.is_non_overlapping_and_dense()) {
        broadcast->AddTensor(MemoryOf(buffer));
      }
    }
    if (broadcast->whole.size() == 0) continue;
    CONVOY_RETURN_IF_ERROR(engine.Start(std::move(broadcast)).Wait());
  }
  return absl::OkStatus();
}

}  // namespace convoy
