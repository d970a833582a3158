#include "convoy/torch/master_weights.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

#include "adapters/torch/state/lending.h"
#include "adapters/torch/tensor_spec.h"
#include "adapters/torch/update/master_state.h"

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

void MasterState::Disown(size_t index, const at::Tensor& stand_in) {
  at::Tensor& optimized = optimized_.at(index).second;
  std::erase_if(pairs_, [&](const Pair& pair) { return pair.master.is_same(optimized); });
  optimized = stand_in;
}

void MasterState::KeepOwnSlices(const Job& job) {
  if (std::exchange(sliced_for_, &job) != nullptr) return;
  for (const Pair& pair : pairs_) pair.master.set_data(OwnSliceOf(pair.master, job).clone());
}

void MasterState::TakeGradients() const {
  for (const auto& [name, parameter, master, version] : pairs_) {
    const at::Tensor& gradient = parameter.grad();
    master.mutable_grad() = gradient.defined() ? gradient.detach().to(at::kFloat) : at::Tensor();
  }
}

void MasterState::DropGradients() const {
  for (const Pair& pair : pairs_) pair.master.mutable_grad().reset();
}

at::Tensor MasterState::Reconciled(const Pair& pair) const {
  const at::Tensor master = pair.master.detach();
  const at::Tensor weights =
      sliced_for_ == nullptr ? pair.parameter.detach() : OwnSliceOf(pair.parameter, *sliced_for_);
  return master.where(master.to(weights.scalar_type()).eq(weights), weights.to(at::kFloat));
}

void MasterState::FollowChangedWeights() {
  for (Pair& pair : pairs_) {
    if (std::exchange(pair.version, pair.parameter._version()) == pair.parameter._version())
      continue;
    pair.master.detach().copy_(Reconciled(pair));
  }
}

void MasterState::RoundIntoParameters() {
  const c10::NoGradGuard no_grad;
  for (const Pair& pair : pairs_) {
    if (pair.parameter.requires_grad()) pair.parameter.copy_(pair.master);
  }
  NoteRounded();
}

void MasterState::NoteRounded() {
  for (Pair& pair : pairs_) pair.version = pair.parameter._version();
}

void MasterState::SessionBegins(int64_t global_step) {
  if (global_step > 0) return;
  for (const Pair& pair : pairs_) pair.master.detach().copy_(Reconciled(pair));
}

absl::Status MasterState::Save(StateWriter& writer) const {
  for (const Pair& pair : pairs_) {
    const bool is_behind = pair.version != pair.parameter._version();
    const at::Tensor master = is_behind ? Reconciled(pair) : pair.master;
    const WriteOptions options{.must_be_finite = pair.parameter.requires_grad(), .lend = true};
    if (sliced_for_ == nullptr) {
      WriteTensor(writer, pair.name, master, options);
    } else {
      WriteOrLend(writer, pair.name, master, OwnShardOf(pair.parameter, *sliced_for_), options);
    }
  }
  return absl::OkStatus();
}

absl::Status MasterState::Restore(StateReader& reader) {
  for (auto& [name, parameter, master, version] : pairs_) {
    if (sliced_for_ == nullptr) {
      ReadTensorInto(reader, name, master);
    } else {
      reader.ReadShard(name, ViewOf(master), OwnShardOf(parameter, *sliced_for_));
    }
    version = parameter._version();
  }
  return absl::OkStatus();
}

}  // namespace convoy
