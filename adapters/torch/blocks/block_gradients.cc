#include "adapters/torch/blocks/block_gradients.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/blocks/block_passes.h"
#include "adapters/torch/gradients/saved_gradients.h"
#include "adapters/torch/tensor_spec.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

std::shared_ptr<BlockTraffic> TrafficOf(const SlicedParameters& sliced) {
  return (*std::ranges::find_if(sliced, [](const auto& s) { return s != nullptr; }))
      ->shared_traffic();
}

}  // namespace

std::unique_ptr<BlockGradients> BlockGradients::Create(NamedTensors& parameters, AutogradSync& sync,
                                                       const GradientSyncOptions& options) {
  SlicedParameters sliced;
  for (const auto& named : parameters) sliced.push_back(SlicedParameter::Of(named.second));
  if (std::ranges::count(sliced, nullptr) == std::ssize(sliced)) return nullptr;
  NamedTensors own = parameters;
  for (size_t i = 0; i < sliced.size(); ++i) {
    if (sliced[i]) {
      parameters[i].second = sliced[i]->slice();
    } else {
      own[i].second = at::empty({0});
    }
  }
  return std::unique_ptr<BlockGradients>(
      new BlockGradients(std::move(sliced), std::move(own), sync, options));
}

BlockGradients::BlockGradients(SlicedParameters sliced, NamedTensors parameters, AutogradSync& sync,
                               const GradientSyncOptions& options)
    : sliced_(std::move(sliced)),
      parameters_(std::move(parameters)),
      traffic_(TrafficOf(sliced_)),
      sync_(sync),
      options_(options),
      sums_(traffic_->job(), parameters_, SlicedGradients::Kept::kSlice) {
  for (size_t i = 0; i < sliced_.size(); ++i) {
    if (!sliced_[i]) continue;
    index_of_[sliced_[i]->id] = i;
    sliced_[i]->UseComputeDType();
  }
  sync_.AverageAfter([this] { FinishPasses(); });
  traffic_->set_sink(this);
  traffic_->passes().set_trainer(BlockPasses::Trainer{
      .begins = [this] { return sync_.NotePassElsewhere(); },
      .trains = [this](const SlicedParameter& p) { return index_of_.contains(p.id); },
      .ends = [this] { Cover(); }});
}

BlockGradients::~BlockGradients() {
  if (average_) average_->Abandon();
  if (traffic_->sink() != this) return;  // A later DataParallel has taken the blocks over.
  traffic_->set_sink(nullptr);
  traffic_->passes().set_trainer(std::nullopt);
}

BlockGradients::Weights BlockGradients::AgreeOnWeights(double own) const {
  Communicator& ranks = traffic_->job().communicator();
  std::array<double, 2> samples = {own, sync_.weight()};
  double batches = sync_.micro_batches().batches();
  ThrowIfFailed(ranks.AllReduce(samples, {.label = "a pass's samples"}).Wait());
  ThrowIfFailed(ranks.AllReduce(batches, {.op = ReduceOp::kMax, .label = "micro-batches"}).Wait());
  return {samples[0], samples[1] > 0 ? batches / samples[1] : 0};
}

void BlockGradients::Reweigh(double density) {
  const double before = std::exchange(density_, density).value();
  if (before > 0 && density > 0) sums_.Scale(density / before);
  ThrowIfFailed(sums_.AgreeOnSums(/*weight=*/1));
}

void BlockGradients::BeginPass(bool computes) {
  for (size_t i = 0; i < sliced_.size(); ++i) sums_.Uncover(i);
  computes_ = computes;
  // Without micro-batches, a rank that makes no pass counts with gradients of 0.
  const bool is_left_out = !computes && sync_.micro_batches().batches() > 0;
  own_weight_ = is_left_out ? 0 : sync_.step().samples();
  const Weights weights = AgreeOnWeights(own_weight_);
  factor_ = weights.density > 0 ? weights.density * weights.of_pass : 1;
  Reweigh(weights.density);
  if (!computes) Cover();
}

void BlockGradients::Average(const SlicedParameters& parameters) {
  FinishAverage();
  if (parameters.empty()) return;
  const c10::NoGradGuard no_grad;
  std::vector<TensorSpec> specs;
  std::vector<bool> used;
  for (const auto& sliced : parameters) {
    const at::Tensor& parameter = sliced->parameter();
    at::Tensor gradient = computes_ ? std::exchange(parameter.mutable_grad(), {}) : at::Tensor();
    used.push_back(gradient.defined());
    gradient = gradient.defined() ? OwnDenseGradient(sliced->name, std::move(gradient)).value()
                                  : at::zeros(parameter.sizes(), parameter.options());
    specs.push_back(SpecOf(gradient).value());
    under_way_.emplace_back(IndexOf(*sliced), std::move(gradient));
  }
  average_.emplace(std::move(specs), options_, BucketSync::Extent::kOwnSlice);
  average_stream_ = MemoryOf(under_way_.front().second).gpu;
  average_->Begin(traffic_->job().communicator(), own_weight_, /*check=*/false);
  for (size_t i = 0; i < under_way_.size(); ++i) {
    average_->SetReady(i, MemoryOf(under_way_[i].second), used[i]);
  }
  if (under_way_.front().second.is_cpu() && !traffic_->overlaps_on_cpu()) FinishAverage();
}

void BlockGradients::FinishAverage() {
  if (!average_) return;
  const c10::NoGradGuard no_grad;
  ThrowIfFailed(average_->Finish().status());
  for (size_t i = 0; i < under_way_.size(); ++i) {
    auto& [index, whole] = under_way_[i];
    TakeOverFromStream(average_stream_, whole);
    if (!average_->was_used(i)) continue;
    const at::Tensor mean = OwnSliceOf(std::exchange(whole, {}), traffic_->job())
                                .to(sliced_[index]->slice().scalar_type(), false, /*copy=*/true);
    // The sum stays uncovered until the pass ends, so that no stand-in is taken for a gradient.
    const at::Tensor& parameter = parameters_[index].second;
    at::Tensor come_since = parameter.grad();
    sums_.Add(index, factor_ == 1 ? mean : mean.mul_(factor_), /*finite=*/true);
    if (computes_) parameter.mutable_grad() = std::move(come_since);
  }
  under_way_.clear();
  average_.reset();
}

void BlockGradients::Cover() {
  computes_ = false;
  for (size_t i = 0; i < sliced_.size(); ++i) sums_.Add(i, {}, /*finite=*/true);
}

void BlockGradients::FinishPasses() {
  traffic_->passes().EndBackward();
  traffic_->Serve();
}

void BlockGradients::Adopt(size_t index, const at::Tensor& slice) {
  sums_.Add(index, slice.to(sliced_[index]->slice().scalar_type()), /*finite=*/true);
}

void BlockGradients::StepBegins() {
  traffic_->passes().Reset();
  if (!density_) density_ = AgreeOnWeights(0).density;
}

absl::Status BlockGradients::MoveIntoSlices() {
  // Empty micro-batches may have followed the last pass.
  if (density_ > 0) Reweigh(AgreeOnWeights(0).density);
  CONVOY_RETURN_IF_ERROR(sums_.MoveIntoParameters().status());
  for (const auto& sliced : sliced_) {
    if (!sliced) continue;
    sliced->slice().mutable_grad() = std::exchange(sliced->parameter().mutable_grad(), {});
  }
  return absl::OkStatus();
}

void BlockGradients::Drop() {
  if (average_) average_->Abandon();
  average_.reset();
  under_way_.clear();
  traffic_->passes().Reset();
  traffic_->ForgetGathered();
  sums_.Drop();
  density_ = 0;
  for (const auto& named : parameters_) named.second.mutable_grad().reset();
}

void BlockGradients::Restore(StateReader& reader) {
  for (size_t i = 0; i < sliced_.size(); ++i) {
    const std::string name = AveragedGradientName(parameters_[i].first);
    if (!sliced_[i] || !reader.Find(name)) continue;
    const at::Tensor& like = sliced_[i]->slice();
    const at::Tensor slice = at::empty(like.sizes(), like.options());
    if (reader.ReadShard(name, ViewOf(slice), sliced_[i]->shard())) sums_.Restore(i, slice);
    density_.reset();
  }
}

}  // namespace convoy
