#include "convoy/torch/master_weights.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

#include "adapters/torch/master_state.h"
#include "adapters/torch/tensor_spec.h"

namespace convoy {

std::vector<at::Tensor> MasterWeights::For(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> masters;
  for (const at::Tensor& parameter : parameters) {
    at::Tensor master = Find(parameter);
    if (!master.defined() && parameter.is_floating_point() && parameter.element_size() <= 4) {
      master = parameter.detach().to(at::kFloat, false, /*copy=*/true).requires_grad_();
      masters_.emplace_back(parameter, master);
    }
    masters.push_back(master.defined() ? master : parameter);
  }
  return masters;
}

at::Tensor MasterWeights::Find(const at::Tensor& parameter) const {
  const auto found = std::ranges::find_if(
      masters_, [&](const auto& pair) { return pair.first.is_same(parameter); });
  return found == masters_.end() ? at::Tensor() : found->second;
}

MasterState::MasterState(const NamedTensors& parameters, const MasterWeights& masters) {
  for (const auto& [name, parameter] : parameters) {
    const at::Tensor master = masters.Find(parameter);
    optimized_.emplace_back(name, master.defined() ? master : parameter);
    if (master.defined())
      pairs_.push_back({.name = name, .parameter = parameter, .master = master});
  }
}

void MasterState::KeepOwnSlices(const Job& job) {
  if (std::exchange(sliced_for_, &job) != nullptr) return;
  for (const Pair& pair : pairs_) pair.master.set_data(OwnSliceOf(pair.master, job).clone());
}

void MasterState::TakeGradients() const {
  for (const auto& [name, parameter, master] : pairs_) {
    const at::Tensor& gradient = parameter.grad();
    master.mutable_grad() = gradient.defined() ? gradient.detach().to(at::kFloat) : at::Tensor();
  }
}

void MasterState::DropGradients() const {
  for (const Pair& pair : pairs_) pair.master.mutable_grad().reset();
}

void MasterState::RoundIntoParameters() const {
  const c10::NoGradGuard no_grad;
  for (const auto& [name, parameter, master] : pairs_) {
    if (parameter.requires_grad()) parameter.copy_(master);
  }
}

absl::Status MasterState::Save(StateWriter& writer) const {
  for (const auto& [name, parameter, master] : pairs_) {
    if (sliced_for_ == nullptr) {
      WriteTensor(writer, name, master, {.must_be_finite = true});
    } else {
      writer.WriteShard(name, ViewOf(master), OwnShardOf(parameter, *sliced_for_),
                        {.must_be_finite = true});
    }
  }
  return absl::OkStatus();
}

absl::Status MasterState::Restore(StateReader& reader) {
  const c10::NoGradGuard no_grad;
  for (const auto& [name, parameter, master] : pairs_) {
    at::Tensor weights = parameter;
    if (sliced_for_ == nullptr) {
      ReadTensorInto(reader, name, master);
    } else {
      reader.ReadShard(name, ViewOf(master), OwnShardOf(parameter, *sliced_for_));
      weights = OwnSliceOf(parameter, *sliced_for_);
    }
    // A warm start or an init_fn sets only the weights, and the first Update would undo that.
    const at::Tensor agrees = master.to(weights.scalar_type()).eq(weights);
    master.copy_(master.where(agrees, weights.to(at::kFloat)));
  }
  return absl::OkStatus();
}

}  // namespace convoy
