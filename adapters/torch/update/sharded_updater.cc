// The Updater for shard_optimizer. Each rank computes what step() of libtorch's SGD, Adam or AdamW
// would, for its own slice of each parameter. The optimizer only supplies its groups and options.
#include <c10/core/GradMode.h>

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "adapters/torch/blocks/block_gradients.h"
#include "adapters/torch/gradients/sliced_gradients.h"
#include "adapters/torch/tensor_spec.h"
#include "adapters/torch/update/shared_weights.h"
#include "adapters/torch/update/stock_rules.h"
#include "adapters/torch/update/updater.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/macros.h"
#include "optimizer/internal/overlap.h"
#include "optimizer/internal/slice_optimizer.h"

namespace convoy {
namespace {

absl::Status CheckCanShard(const torch::optim::Optimizer& optimizer) {
  if (!CanFuse(optimizer)) {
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

class ShardedUpdater final : public Updater {
 public:
  ShardedUpdater(const UpdatedModel& model, const DataParallelOptions& options,
                 std::shared_ptr<SliceOptimizer> slices)
      : model_(model),
        optimized_(model.optimizer, model.masters.optimized()),
        gradients_(model.job, model.parameters),
        slices_(std::move(slices)),
        shared_weights_(model.job, options),
        staged_(model.parameters.size()) {
    model.sync.AverageSlicesInto(gradients_);
  }

  bool steps_whole_tensors() const override { return false; }
  bool obeys_verdict() const override { return true; }
  std::shared_ptr<State> moments() const override { return slices_; }

  // The masters stay whole until the first step, so that a fresh run receives the chief's masters
  // in full precision.
  void StepBegins() override { model_.masters.KeepOwnSlices(model_.job); }

  absl::StatusOr<bool> CollectGradients() override {
    CONVOY_ASSIGN_OR_RETURN(const bool has_unchecked, gradients_.MoveIntoParameters());
    if (model_.blocks == nullptr) return has_unchecked;
    CONVOY_RETURN_IF_ERROR(model_.blocks->MoveIntoSlices());
    return true;
  }

  Memory OwnPartOf(size_t index, const Memory& whole) const override {
    return InBlock(index) != nullptr ? whole : whole.SliceOf(model_.job.rank(), model_.job.size());
  }

  absl::Status ShowGradients() override {
    std::vector<Memory> gradients;
    for (const auto& [name, parameter] : model_.parameters) {
      if (parameter.grad().defined()) gradients.push_back(MemoryOf(parameter.grad()));
    }
    CONVOY_RETURN_IF_ERROR(
        model_.job.communicator().services().GatherSlices(gradients, "gradients"));
    model_.masters.TakeGradients();
    return absl::OkStatus();
  }

  absl::Status Apply(bool unscales) override {
    const c10::NoGradGuard no_grad;
    const absl::Cleanup unstage = [this] { std::ranges::fill(staged_, Staged()); };
    CONVOY_RETURN_IF_ERROR(shared_weights_.Await());
    CONVOY_RETURN_IF_ERROR(slices_->Begin(unscales));
    CONVOY_RETURN_IF_ERROR(
        optimized_.ForEach([this](size_t i, const UpdateRule& rule) { return Add(i, rule); }));
    CONVOY_RETURN_IF_ERROR(slices_->End());
    CONVOY_RETURN_IF_ERROR(ShareWeights());
    model_.masters.NoteRounded();
    return absl::OkStatus();
  }

  absl::Status Settle() override { return shared_weights_.Await(); }
  void Forget() override { shared_weights_.Await().IgnoreError(); }

  void DropGradients() override { gradients_.Drop(); }

  void SaveGradients(StateWriter& writer) const override {
    gradients_.Save(writer,
                    [&](const at::Tensor& tensor) { return model_.sync.IsLeftOver(tensor); });
  }

  void RestoreAveragedGradient(size_t index, const at::Tensor& whole) override {
    gradients_.Restore(index, whole);
  }

 private:
  // The tensors that Apply holds for one parameter.
  struct Staged {
    // The parameter, or a contiguous copy of it. Undefined if the parameter is not updated.
    at::Tensor weights;
    at::Tensor gradient;
    bool lacks_master = false;  // Whether the updated master has yet to be copied into `weights`.
  };

  const SlicedParameter* InBlock(size_t index) const {
    return model_.blocks != nullptr ? model_.blocks->At(index) : nullptr;
  }

  // A block gathers its parameters when it needs them, so nothing is staged or shared.
  absl::Status AddOfBlock(size_t index, const SlicedParameter& sliced, const UpdateRule& rule) {
    const at::Tensor& slice = sliced.slice();
    if (!slice.grad().defined()) return absl::OkStatus();
    sliced.parameter().unsafeGetTensorImpl()->bump_version();
    return slices_->Add(rule, {.index = index,
                               .weights = MemoryOf(slice),
                               .gradient = MemoryOf(slice.grad()).bytes.data()});
  }

  absl::Status Add(size_t index, const UpdateRule& rule) {
    if (const SlicedParameter* sliced = InBlock(index)) return AddOfBlock(index, *sliced, rule);
    const at::Tensor& parameter = model_.parameters[index].second;
    const at::Tensor& optimized = model_.masters.optimized()[index].second;
    const at::Tensor& gradient = optimized.grad().defined() ? optimized.grad() : parameter.grad();
    if (!gradient.defined()) return absl::OkStatus();
    Staged& staged = staged_[index];
    if (!staged.weights.defined()) {
      staged = {.weights = parameter.contiguous(), .gradient = gradient.contiguous()};
    }
    FusedUpdate::Target target{
        .index = index,
        .weights = OwnPartOf(index, MemoryOf(staged.weights)),
        .gradient = OwnPartOf(index, MemoryOf(staged.gradient)).bytes.data()};
    if (optimized.is_same(parameter)) return slices_->Add(rule, target);
    // The kernel rounds a master into 16-bit weights if the gradient has their type too.
    staged.lacks_master = gradient.element_size() > 2;
    if (staged.lacks_master) {
      target.weights = MemoryOf(optimized);
    } else {
      target.master = MemoryOf(optimized).bytes.data();
    }
    return slices_->Add(rule, target);
  }

  absl::Status ShareWeights() {
    std::vector<SharedWeights::Updated> updated;
    for (size_t i = 0; i < staged_.size(); ++i) {
      const Staged& staged = staged_[i];
      if (!staged.weights.defined()) continue;
      if (staged.lacks_master) {
        OwnSliceOf(staged.weights, model_.job).copy_(model_.masters.optimized()[i].second);
      }
      updated.push_back({model_.parameters[i].second, staged.weights});
    }
    return shared_weights_.Share(updated);
  }

  const UpdatedModel model_;
  const OptimizedTensors optimized_;
  SlicedGradients gradients_;
  const std::shared_ptr<SliceOptimizer> slices_;
  SharedWeights shared_weights_;
  std::vector<Staged> staged_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Updater>> MakeShardedUpdater(const UpdatedModel& model,
                                                            const DataParallelOptions& options) {
  CONVOY_RETURN_IF_ERROR(CheckCanShard(model.optimizer));
  CONVOY_RETURN_IF_ERROR(CheckApart(model.parameters));
  std::vector<SliceOptimizer::Parameter> sliced;
  for (const auto& [name, tensor] : model.masters.optimized()) {
    CONVOY_ASSIGN_OR_RETURN(TensorSpec spec, SpecOf(tensor));
    // A block's parameter may be gathered in another dtype than its slice has.
    if (const auto in_block = SlicedParameter::Of(tensor))
      spec.dtype = MemoryOf(in_block->slice()).dtype;
    sliced.push_back({name, std::move(spec)});
  }
  const auto reserve = [&](size_t index, const UpdateRule& rule) {
    const at::Tensor& own = model.parameters[index].second;
    const SlicedParameter* in_block = model.blocks != nullptr ? model.blocks->At(index) : nullptr;
    if ((in_block != nullptr ? in_block->parameter() : own).requires_grad())
      sliced[index].rule = rule;
    return absl::OkStatus();
  };
  CONVOY_RETURN_IF_ERROR(
      OptimizedTensors(model.optimizer, model.masters.optimized()).ForEach(reserve));
  CONVOY_ASSIGN_OR_RETURN(
      auto slices, SliceOptimizer::Create(model.job, sliced, RuleOf(model.optimizer.defaults()),
                                          model.kernels, model.check));
  return std::make_unique<ShardedUpdater>(model, options, std::move(slices));
}

}  // namespace convoy
