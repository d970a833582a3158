#include "adapters/torch/gradients/sliced_gradients.h"

#include <ATen/ops/full.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/gradients/saved_gradients.h"
#include "adapters/torch/tensor_spec.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/macros.h"

namespace convoy {

SlicedGradients::SlicedGradients(Job& job, const NamedTensors& parameters, Kept kept)
    : job_(job), parameters_(parameters), kept_(kept), entries_(parameters_.size()) {}

at::Tensor SlicedGradients::SliceOf(const at::Tensor& sum) const {
  return kept_ == Kept::kSlice ? sum : OwnSliceOf(sum, job_);
}

void SlicedGradients::Uncover(size_t index) {
  if (WasZeroed(index)) entries_[index].gradient.reset();
  if (IsCovered(index)) parameters_[index].second.mutable_grad().reset();
}

void SlicedGradients::NoteOwnGradient(size_t index) {
  const at::Tensor& own = parameters_[index].second.grad();
  if (entries_[index].gradient.defined() && own.defined())
    entries_[index].own = {own, own._version()};
}

void SlicedGradients::Scale(double factor) {
  sums_factor_ *= factor;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const at::Tensor& own = parameters_[i].second.grad();
    if (!own.defined() || IsCovered(i)) continue;
    Uncover(i);
    own.mul_(factor);
    NoteOwnGradient(i);
  }
}

absl::Status SlicedGradients::AgreeOnSums(double weight) {
  // Average the factor minus 1, so that the mean is exact if no rank has scaled anything.
  double growth = std::exchange(sums_factor_, 1) - 1;
  if (!has_sums_) return absl::OkStatus();
  std::vector<std::byte> gone;
  gone.reserve(entries_.size());
  for (const Entry& entry : entries_)
    gone.push_back(static_cast<std::byte>(!entry.gradient.defined()));
  CONVOY_RETURN_IF_ERROR(job_.communicator().services().BitwiseOr(gone, "zeroed gradients").Wait());
  const ReduceOptions mean{.op = ReduceOp::kMean, .weight = weight, .label = "the sums' factor"};
  CONVOY_RETURN_IF_ERROR(job_.communicator().AllReduce(growth, mean).Wait());
  for (size_t i = 0; i < entries_.size(); ++i) {
    at::Tensor& sum = entries_[i].gradient;
    if (gone[i] != std::byte{0}) sum.reset();
    if (sum.defined() && growth != 0) SliceOf(sum).mul_(1 + growth);
  }
  return absl::OkStatus();
}

void SlicedGradients::Add(size_t index, at::Tensor gradient, bool finite) {
  entries_.at(index).own = {};
  at::Tensor& sum = entries_.at(index).gradient;
  unchecked_ |= !finite || (sum.defined() && gradient.defined());
  if (!sum.defined()) {
    sum = std::move(gradient);
  } else if (gradient.defined()) {
    SliceOf(sum).add_(SliceOf(gradient));
  }
  has_sums_ |= sum.defined();
  if (sum.defined()) Cover(index);
}

void SlicedGradients::Drop() {
  for (Entry& entry : entries_) {
    entry.gradient.reset();
    entry.own = {};
  }
  has_sums_ = unchecked_ = false;
  sums_factor_ = 1;
}

absl::StatusOr<bool> SlicedGradients::MoveIntoParameters() {
  for (size_t i = 0; i < entries_.size(); ++i) {
    Uncover(i);
    if (!parameters_[i].second.grad().defined()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("The gradient of '", parameters_[i].first,
                     "' was replaced after backward(), which a "
                     "sharded optimizer cannot follow. Change it in a gradient hook."));
  }
  for (size_t i = 0; i < entries_.size(); ++i) {
    parameters_[i].second.mutable_grad() = std::exchange(entries_[i].gradient, {});
  }
  return unchecked_;
}

void SlicedGradients::Save(StateWriter& writer,
                           const std::function<bool(const at::Tensor&)>& leaves_out) const {
  NamedTensors uncovered;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (leaves_out(parameters_[i].second)) continue;
    if (!IsCovered(i)) uncovered.push_back(parameters_[i]);
    const at::Tensor& gradient = entries_[i].gradient;
    if (!gradient.defined() || WasZeroed(i)) continue;
    writer.WriteShard(AveragedGradientName(parameters_[i].first), ViewOf(SliceOf(gradient)),
                      OwnShardOf(parameters_[i].second, job_));
  }
  SaveGradients(writer, uncovered, /*replicated=*/false, job_.size());
}

void SlicedGradients::Restore(size_t index, const at::Tensor& whole) {
  entries_.at(index).gradient = whole.contiguous();
  has_sums_ = unchecked_ = true;
  NoteOwnGradient(index);
  if (!parameters_[index].second.grad().defined()) Cover(index);
}

bool SlicedGradients::Shown::Is(const at::Tensor& seen) const {
  if (!seen.defined() || !tensor.defined()) return false;
  return seen.is_same(tensor) ||
         (seen.has_storage() && tensor.has_storage() && seen.is_alias_of(tensor));
}

// A write through data() does not change the version, so this also checks that the value is still
// NaN. It does so only on the CPU, to avoid waiting for a GPU.
bool SlicedGradients::Entry::IsStandInIntact() const {
  return nan.defined() && stand_in.tensor._version() == stand_in.version &&
         !(nan.is_cpu() && IsFinite(nan));
}

void SlicedGradients::Cover(size_t index) {
  Entry& entry = entries_[index];
  const at::Tensor& parameter = parameters_[index].second;
  if (!entry.IsStandInIntact()) {
    entry.nan = at::full({}, NAN, parameter.options());
    // variable_data() makes a tensor that is not a view, because zero_grad() cannot detach a view.
    const at::Tensor expanded = entry.nan.expand(parameter.sizes()).variable_data();
    entry.stand_in = {expanded, expanded._version()};
  }
  parameter.mutable_grad() = entry.stand_in.tensor;
}

bool SlicedGradients::IsCovered(size_t index) const {
  return entries_[index].stand_in.Is(parameters_[index].second.grad());
}

bool SlicedGradients::WasZeroed(size_t index) const {
  const Entry& entry = entries_[index];
  const auto& [name, parameter] = parameters_[index];
  const at::Tensor& seen = parameter.grad();
  if (!seen.defined()) return true;
  if (!entry.gradient.defined()) return false;
  const bool is_intact = IsCovered(index)
                             ? entry.IsStandInIntact()
                             : entry.own.Is(seen) && seen._version() == entry.own.version;
  if (is_intact) return false;
  if (seen.eq(0).all().item<bool>()) return true;
  throw absl::BadStatusOrAccess(absl::FailedPreconditionError(
      absl::StrCat("The gradient of '", name,
                   "' was changed after backward(), which a sharded "
                   "optimizer cannot follow. Change it in a gradient hook.")));
}

}  // namespace convoy
