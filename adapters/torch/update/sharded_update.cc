#include "adapters/torch/update/sharded_update.h"

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <set>
#include <typeinfo>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "adapters/torch/cuda.h"
#include "adapters/torch/tensor_spec.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/macros.h"
#include "optimizer/internal/overlap.h"

namespace convoy {
namespace {

namespace optim = torch::optim;

template <typename Options>
AdamRule AdamRuleOf(const Options& options) {
  return {.learning_rate = options.lr(),
          .beta1 = std::get<0>(options.betas()),
          .beta2 = std::get<1>(options.betas()),
          .epsilon = options.eps(),
          .weight_decay = options.weight_decay(),
          .decoupled_decay = std::is_same_v<Options, optim::AdamWOptions>,
          .amsgrad = options.amsgrad()};
}

UpdateRule RuleOf(const optim::OptimizerOptions& options) {
  if (const auto* sgd = dynamic_cast<const optim::SGDOptions*>(&options)) {
    return SgdRule{.learning_rate = sgd->lr(),
                   .momentum = sgd->momentum(),
                   .dampening = sgd->dampening(),
                   .weight_decay = sgd->weight_decay(),
                   .nesterov = sgd->nesterov()};
  }
  if (const auto* adam = dynamic_cast<const optim::AdamOptions*>(&options)) {
    return AdamRuleOf(*adam);
  }
  return AdamRuleOf(dynamic_cast<const optim::AdamWOptions&>(options));
}

absl::Status CheckCanShard(const optim::Optimizer& optimizer) {
  // Refuse a subclass, because its step() would never be called.
  const std::type_info& type = typeid(optimizer);
  if (type != typeid(optim::SGD) && type != typeid(optim::Adam) && type != typeid(optim::AdamW)) {
    return absl::InvalidArgumentError(
        "Only libtorch's SGD, Adam and AdamW can be sharded. Turn shard_optimizer off.");
  }
  if (optimizer.state().empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "The optimizer has been stepped or loaded, and sharding would lose its state. Give a new "
      "one, or turn shard_optimizer off.");
}

// Parameters may share memory only if they have the same slices, which are updated in place.
absl::Status CheckApart(const NamedTensors& parameters) {
  std::vector<NamedBytes> all;
  std::set<std::pair<const void*, size_t>> contiguous;
  for (const auto& [name, tensor] : parameters) {
    if (!tensor.requires_grad() || !tensor.is_non_overlapping_and_dense()) continue;
    const std::span bytes = MemoryOf(tensor).bytes;
    if (tensor.is_contiguous() && !contiguous.emplace(bytes.data(), bytes.size()).second) continue;
    all.push_back({name, bytes});
  }
  const auto overlap = FindOverlap(std::move(all));
  if (!overlap) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "Parameters '", overlap->first, "' and '", overlap->second,
      "' share memory, which a sharded optimizer cannot follow. Register one, and make the other "
      "a view of it in forward, or turn shard_optimizer off."));
}

}  // namespace

ShardedUpdate::ShardedUpdate(Job& job, optim::Optimizer& optimizer, const NamedTensors& parameters,
                             const NamedTensors& optimized)
    : job_(&job),
      optimizer_(&optimizer),
      parameters_(parameters),
      optimized_(optimized),
      staged_(parameters_.size()) {
  for (size_t i = 0; i < optimized_.size(); ++i) {
    index_of_[optimized_[i].second.unsafeGetTensorImpl()] = i;
  }
}

// Like step(), this visits a tensor twice if the optimizer lists it twice.
absl::Status ShardedUpdate::ForEachOptimized(const auto& visit) const {
  for (const optim::OptimizerParamGroup& group : optimizer_->param_groups()) {
    const UpdateRule rule = RuleOf(group.options());
    for (const at::Tensor& tensor : group.params()) {
      CONVOY_RETURN_IF_ERROR(visit(index_of_.at(tensor.unsafeGetTensorImpl()), rule));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ShardedUpdate> ShardedUpdate::Create(Job& job, optim::Optimizer& optimizer,
                                                    const NamedTensors& parameters,
                                                    const NamedTensors& optimized,
                                                    std::optional<double> max_norm) {
  CONVOY_RETURN_IF_ERROR(CheckCanShard(optimizer));
  CONVOY_RETURN_IF_ERROR(CheckApart(parameters));
  std::vector<SliceOptimizer::Parameter> specs;
  std::optional<OnGpu> place;
  for (const auto& [name, tensor] : optimized) {
    CONVOY_ASSIGN_OR_RETURN(TensorSpec spec, SpecOf(tensor));
    specs.push_back({name, std::move(spec)});
    place = PlaceOf(tensor.device());
  }
  ShardedUpdate update(job, optimizer, parameters, optimized);
  update.slices_ =
      std::make_shared<SliceOptimizer>(job, std::move(specs), RuleOf(optimizer.defaults()), place);
  CONVOY_RETURN_IF_ERROR(update.ForEachOptimized([&](size_t index, const UpdateRule& rule) {
    const bool is_frozen = !update.parameters_[index].second.requires_grad();
    return is_frozen ? absl::OkStatus() : update.slices_->Reserve(index, rule);
  }));
  if (max_norm) {
    CONVOY_ASSIGN_OR_RETURN(update.clip_, GradientClip::Create(job, *max_norm, place));
  }
  return update;
}

absl::Status ShardedUpdate::Run(Step& step) {
  const c10::NoGradGuard no_grad;
  const absl::Cleanup unstage = [this] { std::ranges::fill(staged_, Staged()); };
  for (size_t i = 0; i < staged_.size(); ++i) StageGradient(i);
  if (clip_) CONVOY_RETURN_IF_ERROR(Clip(step));
  CONVOY_RETURN_IF_ERROR(ForEachOptimized([&](size_t index, const UpdateRule& rule) {
    Staged& staged = staged_[index];
    if (!staged.gradient) return absl::OkStatus();
    if (!staged.weights.defined()) staged.weights = parameters_[index].second.contiguous();
    const Memory weights =
        HasMaster(index) ? MemoryOf(optimized_[index].second) : OwnSlice(staged.weights);
    return slices_->Update(index, rule, weights, *staged.gradient, clip_ ? &*clip_ : nullptr);
  }));
  return ShareWeights();
}

Memory ShardedUpdate::OwnSlice(const at::Tensor& whole) const {
  return MemoryOf(whole).SliceOf(job_->rank(), job_->size());
}

bool ShardedUpdate::HasMaster(size_t index) const {
  return !optimized_[index].second.is_same(parameters_[index].second);
}

void ShardedUpdate::StageGradient(size_t index) {
  Staged& staged = staged_[index];
  const at::Tensor& optimized = optimized_[index].second;
  if (optimized.grad().defined()) {
    staged.gradient = OwnSlice(optimized.grad());
  } else if (const at::Tensor& narrow = parameters_[index].second.grad(); narrow.defined()) {
    staged.converted = OwnSliceOf(narrow, *job_).to(optimized.scalar_type());
    staged.gradient = MemoryOf(staged.converted);
  }
}

absl::Status ShardedUpdate::Clip(Step& step) {
  if (parameters_.empty()) return absl::OkStatus();
  CONVOY_RETURN_IF_ERROR(clip_->Begin(PlaceOf(parameters_.front().second.device())));
  for (const Staged& staged : staged_) {
    if (staged.gradient) CONVOY_RETURN_IF_ERROR(clip_->Add(*staged.gradient));
  }
  return clip_->Finish(step);
}

absl::Status ShardedUpdate::ShareWeights() {
  updated_.clear();
  for (size_t i = 0; i < staged_.size(); ++i) {
    const at::Tensor& weights = staged_[i].weights;
    if (!weights.defined()) continue;
    if (HasMaster(i)) OwnSliceOf(weights, *job_).copy_(optimized_[i].second);
    updated_.push_back(MemoryOf(weights));
  }
  CONVOY_RETURN_IF_ERROR(job_->communicator().services().GatherSlices(updated_, "weights"));
  for (size_t i = 0; i < staged_.size(); ++i) {
    const at::Tensor& parameter = parameters_[i].second;
    if (staged_[i].weights.is_same(parameter)) {
      // Advance the version, so that autograd refuses a graph that was built with the old weights.
      parameter.unsafeGetTensorImpl()->bump_version();
    } else if (staged_[i].weights.defined()) {
      parameter.copy_(staged_[i].weights);
    }
  }
  return absl::OkStatus();
}

}  // namespace convoy
