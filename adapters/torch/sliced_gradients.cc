#include "adapters/torch/sliced_gradients.h"

#include <ATen/ops/full.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/saved_gradients.h"
#include "adapters/torch/tensor_spec.h"
#include "core/macros.h"
#include "optimizer/slice_gather.h"

namespace convoy {

SlicedGradients::SlicedGradients(Job& job, NamedTensors parameters)
    : job_(job), parameters_(std::move(parameters)), entries_(parameters_.size()) {}

void SlicedGradients::Uncover(size_t index) {
  if (WasZeroed(index)) entries_[index].gradient.reset();
  if (IsCovered(index)) parameters_[index].second.mutable_grad().reset();
}

void SlicedGradients::Add(size_t index, at::Tensor gradient, bool finite) {
  at::Tensor& sum = entries_.at(index).gradient;
  unchecked_ |= !finite || (sum.defined() && gradient.defined());
  if (!sum.defined()) {
    sum = std::move(gradient);
  } else if (gradient.defined()) {
    OwnSliceOf(sum, job_).add_(OwnSliceOf(gradient, job_));
  }
  if (sum.defined()) Cover(index);
}

void SlicedGradients::Drop() {
  for (Entry& entry : entries_) entry.gradient.reset();
  unchecked_ = false;
}

absl::StatusOr<bool> SlicedGradients::UncoverAndCheck(Step& step) {
  for (size_t i = 0; i < entries_.size(); ++i) {
    Uncover(i);
    if (!parameters_[i].second.grad().defined()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("The gradient of '", parameters_[i].first,
                     "' was replaced after backward(), which a "
                     "sharded optimizer cannot follow. Change it in a gradient hook."));
  }
  if (!unchecked_) return true;
  const auto is_bad = [&](const Entry& entry) {
    return entry.gradient.defined() && (entry.gradient.is_cpu() || step.checks_gradients()) &&
           !IsFinite(OwnSliceOf(entry.gradient, job_));
  };
  uint8_t any_bad = std::ranges::any_of(entries_, is_bad) ? 1 : 0;
  const ReduceOptions any{.op = ReduceOp::kMax, .label = "the gradients' check"};
  CONVOY_RETURN_IF_ERROR(step.communicator().AllReduce(any_bad, any).Wait());
  return any_bad == 0;
}

absl::Status SlicedGradients::MakeWhole() const {
  std::vector<Memory> memory;
  for (const Entry& entry : entries_) {
    if (entry.gradient.defined()) memory.push_back(MemoryOf(entry.gradient));
  }
  return GatherSlices(job_.communicator(), memory, "gradients");
}

void SlicedGradients::MoveIntoParameters() {
  for (size_t i = 0; i < entries_.size(); ++i) {
    parameters_[i].second.mutable_grad() = std::exchange(entries_[i].gradient, {});
  }
}

void SlicedGradients::Save(StateWriter& writer) const {
  NamedTensors uncovered;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!IsCovered(i)) uncovered.push_back(parameters_[i]);
    const at::Tensor& gradient = entries_[i].gradient;
    if (!gradient.defined() || WasZeroed(i)) continue;
    writer.WriteShard(AveragedGradientName(parameters_[i].first),
                      ViewOf(OwnSliceOf(gradient, job_)), OwnShardOf(gradient, job_));
  }
  SaveGradients(writer, uncovered, /*replicated=*/false, job_.size());
}

void SlicedGradients::Restore(size_t index, const at::Tensor& whole) {
  entries_.at(index).gradient = whole.contiguous();
  unchecked_ = true;
  if (!parameters_[index].second.grad().defined()) Cover(index);
}

void SlicedGradients::Cover(size_t index) {
  Entry& entry = entries_[index];
  const at::Tensor& parameter = parameters_[index].second;
  if (!entry.stand_in.defined() || entry.stand_in._version() != entry.stand_in_version) {
    // Not a view, which zero_grad() could not detach.
    entry.stand_in =
        at::full({}, NAN, parameter.options()).expand(parameter.sizes()).variable_data();
    entry.stand_in_version = entry.stand_in._version();
  }
  parameter.mutable_grad() = entry.stand_in;
}

bool SlicedGradients::IsCovered(size_t index) const {
  const at::Tensor& seen = parameters_[index].second.grad();
  return seen.defined() && seen.is_same(entries_[index].stand_in);
}

bool SlicedGradients::WasZeroed(size_t index) const {
  const auto& [name, parameter] = parameters_[index];
  if (!IsCovered(index)) return !parameter.grad().defined();
  if (parameter.grad()._version() == entries_[index].stand_in_version) return false;
  if (parameter.grad().eq(0).all().item<bool>()) return true;
  throw absl::BadStatusOrAccess(absl::FailedPreconditionError(
      absl::StrCat("The gradient of '", name,
                   "' was changed after backward(), which a sharded "
                   "optimizer cannot follow. Change it in a gradient hook.")));
}

}  // namespace convoy
