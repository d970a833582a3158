#include "adapters/torch/blocks/round_averaging.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "adapters/torch/parts/part_gradients.h"
#include "adapters/torch/tensor_spec.h"
#include "collectives/internal/collective_services.h"

namespace convoy {
namespace {

// The model's parameters as the program has them, with the whole shapes of those in blocks.
NamedTensors ProgramsParameters(NamedTensors parameters, const BlockGradients& blocks) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (blocks.At(i) != nullptr) parameters[i].second = blocks.At(i)->parameter();
  }
  return parameters;
}

class RoundAveraging final : public PartAveraging, public BlockGradientSink {
 public:
  RoundAveraging(PartedModels& all, PartedModel& model, BlockGradients& blocks, Step& step)
      : all_(all),
        model_(model),
        blocks_(blocks),
        step_(step),
        parameters_(ProgramsParameters(model.parameters, blocks)),
        means_(step.communicator(), parameters_, all.parts, model.wire_dtype) {
    blocks_.traffic()->set_sink(this);
    blocks_.traffic()->set_will_serve(true);
  }
  RoundAveraging(const RoundAveraging&) = delete;
  RoundAveraging& operator=(const RoundAveraging&) = delete;
  ~RoundAveraging() override {
    blocks_.traffic()->set_sink(&blocks_);
    blocks_.traffic()->set_will_serve(false);
  }

  void BeginPass(bool computes) override {
    if (!weights_.empty()) {
      ThrowIfFailed(
          absl::FailedPreconditionError("With sharded blocks, a part takes one backward pass. Add "
                                        "its losses, and pass the sum."));
    }
    if (computes) own_weight_ = step_.samples();
    BeginRound();
  }

  void Average(const SlicedParameters& parameters) override {
    std::vector<size_t> indices;
    indices.reserve(parameters.size());
    for (const auto& sliced : parameters) indices.push_back(blocks_.IndexOf(*sliced));
    AverageOfRound(indices);
  }

  void Take(int /*part*/, double weight) override {
    if (!weights_.empty() && weight != own_weight_) {
      ThrowIfFailed(absl::FailedPreconditionError(
          "With sharded blocks, a part's samples cannot change after its backward pass. Call "
          "set_samples before Backward."));
    }
    own_weight_ = weight;
    blocks_.FinishPasses();
    if (weights_.empty()) BeginRound();
    AverageOfRound(UsedOutsideBlocks());
    for (size_t n = 0; n < plans_.size(); ++n) {
      ThrowIfFailed(means_.AddNode(plans_[n].node, std::move(values_[n])));
    }
    first_ += step_.job().size();
    weights_.clear();
  }

  void Finish() override {
    if (first_ < all_.parts) Take(all_.parts, 0);  // This rank has no part in the last round.
    std::vector<at::Tensor> means = means_.TakeRoot();
    for (size_t i = 0; i < means.size(); ++i) {
      if (!means[i].defined()) continue;
      if (blocks_.At(i) != nullptr) {
        blocks_.Adopt(i, std::exchange(means[i], {}));
        continue;
      }
      const at::Tensor whole =
          at::empty(parameters_[i].second.sizes(), parameters_[i].second.options());
      OwnSliceOf(whole, step_.job()).copy_(means[i]);
      means[i] = whole;
    }
    model_.sync.AdoptMeans(std::move(means));
    model_.origin = PartedModel::Origin::kOwnLoop;
  }

 private:
  void BeginRound() {
    const Job& job = step_.job();
    weights_.assign(std::min(job.size(), all_.parts - first_), 0);
    if (job.rank() < std::ssize(weights_)) weights_[job.rank()] = own_weight_;
    ShareAmongParts(all_, step_, weights_, {});
    plans_ = PartPlan::ForRound(all_.parts, first_, weights_, job.size());
    values_.assign(plans_.size(), std::vector<at::Tensor>(parameters_.size()));
  }

  std::vector<size_t> UsedOutsideBlocks() const {
    std::vector<std::byte> used(parameters_.size());
    for (size_t i = 0; i < used.size(); ++i) {
      at::Tensor& gradient = parameters_[i].second.mutable_grad();
      if (own_weight_ == 0) gradient.reset();
      used[i] = static_cast<std::byte>(gradient.defined());
    }
    ThrowIfFailed(step_.communicator().services().BitwiseOr(used, "gradient flags").Wait());
    std::vector<size_t> indices;
    for (size_t i = 0; i < used.size(); ++i) {
      if (used[i] != std::byte{0}) indices.push_back(i);
    }
    return indices;
  }

  // Gives this rank its slices of each subtree that the round's parts form.
  void AverageOfRound(const std::vector<size_t>& indices) {
    const c10::NoGradGuard no_grad;
    std::vector<at::Tensor> leaves;
    std::vector<at::Tensor> own_slices;  // Each subtree's result overwrites them in the leaves.
    std::map<DType, std::vector<Memory>> lists;
    for (const size_t index : indices) {
      at::Tensor gradient = std::exchange(parameters_[index].second.mutable_grad(), {});
      leaves.push_back(gradient.defined() ? means_.OnWire(index, std::move(gradient)).value()
                                          : means_.Nothing(index));
      if (plans_.size() > 1) own_slices.push_back(OwnSliceOf(leaves.back(), step_.job()).clone());
      const Memory memory = MemoryOf(leaves.back());
      lists[memory.dtype].push_back(memory);
    }
    for (size_t n = 0; n < plans_.size(); ++n) {
      if (plans_[n].node.weight == 0) continue;
      for (const auto& [dtype, list] : lists) {
        ThrowIfFailed(FinishPartTree(step_.communicator(), plans_[n], {&list, 1}));
      }
      for (size_t i = 0; i < indices.size(); ++i) {
        const at::Tensor slice = OwnSliceOf(leaves[i], step_.job());
        values_[n][indices[i]] = slice.clone();
        if (n + 1 < plans_.size()) slice.copy_(own_slices[i]);
      }
    }
  }

  PartedModels& all_;
  PartedModel& model_;
  BlockGradients& blocks_;
  Step& step_;
  const NamedTensors parameters_;
  PartGradients means_;  // It holds only this rank's slices.

  // These describe the current round. The weights are empty until the ranks have exchanged them.
  int first_ = 0;
  double own_weight_ = 0;
  std::vector<double> weights_;
  std::vector<PartPlan> plans_;
  std::vector<std::vector<at::Tensor>> values_;
};

}  // namespace

std::unique_ptr<PartAveraging> AverageInRounds(PartedModels& all, PartedModel& model,
                                               BlockGradients& blocks, Step& step) {
  return std::make_unique<RoundAveraging>(all, model, blocks, step);
}

}  // namespace convoy
