#include "optimizer/internal/slice_optimizer.h"

#include <algorithm>
#include <cmath>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/gpu_copies.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/macros.h"
#include "optimizer/host_kernels.h"

namespace convoy {
namespace {

using Rule = UpdateStep::Rule;

// `number` counts this parameter's updates from 1. `has_mean` says whether an earlier update has
// initialized the first moment, which for SGD is the momentum buffer.
UpdateStep StepFor(const UpdateRule& rule, int64_t number, bool has_mean) {
  if (const auto* sgd = std::get_if<SgdRule>(&rule)) {
    const Rule with_momentum = sgd->nesterov ? Rule::kNesterov : Rule::kMomentum;
    return {.rule = sgd->momentum == 0 ? Rule::kSgd : with_momentum,
            .rate = sgd->learning_rate,
            .decay = sgd->weight_decay,
            .mean_keeps = sgd->momentum,
            .mean_takes = has_mean ? 1 - sgd->dampening : 1};
  }
  const auto& adam = std::get<AdamRule>(rule);
  const auto bias = [number](double beta) { return 1 - std::pow(beta, number); };
  return {.rule = adam.amsgrad ? Rule::kAmsGrad : Rule::kAdam,
          .rate = adam.learning_rate / bias(adam.beta1),
          .decay = adam.decoupled_decay ? 0 : adam.weight_decay,
          .shrink = adam.decoupled_decay ? 1 - (adam.learning_rate * adam.weight_decay) : 1,
          .mean_keeps = adam.beta1,
          .mean_takes = 1 - adam.beta1,
          .square_keeps = adam.beta2,
          .root_scale = 1 / std::sqrt(bias(adam.beta2)),
          .epsilon = adam.epsilon};
}

size_t CountMoments(const UpdateRule& rule) {
  if (const auto* sgd = std::get_if<SgdRule>(&rule)) return sgd->momentum == 0 ? 0 : 1;
  return std::get<AdamRule>(rule).amsgrad ? 3 : 2;
}

std::string StepsName(const std::string& parameter) { return "state/" + parameter + "/step"; }

}  // namespace

SliceOptimizer::SliceOptimizer(Job& job, std::vector<Parameter> parameters, const UpdateRule& kind,
                               std::optional<OnGpu> place)
    : job_(job), is_adam_(std::holds_alternative<AdamRule>(kind)), place_(place) {
  entries_.reserve(parameters.size());
  for (Parameter& parameter : parameters) {
    const RankSlice slice = RankSlice::Of(parameter.spec.elements(), job.rank(), job.size());
    entries_.push_back({.parameter = std::move(parameter), .slice = slice});
  }
}

absl::Status SliceOptimizer::Reserve(size_t index, const UpdateRule& rule) {
  Entry& entry = entries_.at(index);
  for (Moment& moment : std::span(entry.moments).first(CountMoments(rule))) {
    CONVOY_RETURN_IF_ERROR(Allocate(entry, moment));
  }
  return absl::OkStatus();
}

absl::Status SliceOptimizer::Update(size_t index, const UpdateRule& rule, const Memory& weights,
                                    const Memory& gradient, const GradientClip* clip) {
  Entry& entry = entries_.at(index);
  const auto fits = [&](const Memory& slice) {
    return slice.dtype == entry.parameter.spec.dtype && slice.elements() == entry.slice.count &&
           slice.gpu.has_value() == place_.has_value();
  };
  if (!fits(weights) || !fits(gradient)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Parameter '", entry.parameter.name, "' has moved, or is no longer ",
        entry.parameter.spec.ToString(), ". Convert the model before its optimizer is sharded."));
  }
  place_ = weights.gpu;
  CONVOY_RETURN_IF_ERROR(job_.AwaitLentTensors(place_));
  std::shared_ptr<GpuTransport> transport;
  if (place_) {
    CONVOY_ASSIGN_OR_RETURN(transport, TransportFor(job_.communicator(), *place_));
  }

  UpdateStep step = StepFor(rule, ++entry.steps, entry.moments.front().has_values);
  for (Moment& moment : std::span(entry.moments).first(CountMoments(rule))) {
    if (std::exchange(moment.has_values, true) || entry.slice.count == 0) continue;
    CONVOY_RETURN_IF_ERROR(Allocate(entry, moment));
    const std::span bytes(moment.memory.get(), weights.bytes.size());
    if (place_) {
      CONVOY_RETURN_IF_ERROR(transport->gpu().Zero(bytes, place_->stream));
    } else {
      std::ranges::fill(bytes, std::byte{0});
    }
  }
  if (entry.slice.count == 0) return absl::OkStatus();

  step.element = ElementOf(weights.dtype);
  step.elements = entry.slice.count;
  step.weights = weights.bytes.data();
  step.gradient = gradient.bytes.data();
  step.mean = entry.moments[0].memory.get();
  step.square = entry.moments[1].memory.get();
  step.largest_square = entry.moments[2].memory.get();
  if (clip != nullptr) {
    step.squared_norm = clip->squared_norm();
    step.max_norm = clip->max_norm();
  }
  if (place_) return transport->gpu().Update(step, place_->stream);
  RunOnHost(step);
  return absl::OkStatus();
}

absl::Status SliceOptimizer::Save(StateWriter& writer) const {
  for (const Entry& entry : entries_) {
    if (is_adam_ && entry.steps > 0) writer.Write(StepsName(entry.parameter.name), entry.steps);
    const Shard shard{entry.parameter.spec.shape, static_cast<int64_t>(entry.slice.first)};
    for (size_t i = 0; i < entry.moments.size(); ++i) {
      if (!entry.moments[i].has_values) continue;
      writer.WriteShard(NameOf(entry, i), ViewOf(entry, entry.moments[i]), shard, {.lend = true});
    }
  }
  return absl::OkStatus();
}

absl::Status SliceOptimizer::Restore(StateReader& reader) {
  for (Entry& entry : entries_) {
    entry.steps = 0;
    if (const std::string name = StepsName(entry.parameter.name); is_adam_ && reader.Find(name)) {
      reader.Read(name, entry.steps);
    }
    const Shard shard{entry.parameter.spec.shape, static_cast<int64_t>(entry.slice.first)};
    for (size_t i = 0; i < (is_adam_ ? entry.moments.size() : 1); ++i) {
      Moment& moment = entry.moments[i];
      moment.has_values = reader.Find(NameOf(entry, i)).has_value();
      if (!moment.has_values) continue;
      CONVOY_RETURN_IF_ERROR(Allocate(entry, moment));
      reader.ReadShard(NameOf(entry, i), ViewOf(entry, moment), shard);
    }
  }
  return absl::OkStatus();
}

absl::Status SliceOptimizer::Allocate(const Entry& entry, Moment& moment) const {
  const size_t bytes = entry.slice.count * DTypeBits(entry.parameter.spec.dtype) / 8;
  if (moment.memory || bytes == 0) return absl::OkStatus();
  if (place_) {
    CONVOY_ASSIGN_OR_RETURN(const auto transport, TransportFor(job_.communicator(), *place_));
    CONVOY_ASSIGN_OR_RETURN(moment.memory, transport->gpu().Allocate(bytes));
  } else {
    static constexpr std::align_val_t kLine{64};
    moment.memory = {static_cast<std::byte*>(::operator new(bytes, kLine)),
                     [](std::byte* memory) { ::operator delete(memory, kLine); }};
  }
  return absl::OkStatus();
}

TensorView SliceOptimizer::ViewOf(const Entry& entry, const Moment& moment) const {
  return {moment.memory.get(),
          {entry.parameter.spec.dtype, {static_cast<int64_t>(entry.slice.count)}},
          moment.memory ? place_ : std::nullopt};
}

std::string SliceOptimizer::NameOf(const Entry& entry, size_t moment) const {
  constexpr std::array kAdamNames = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  return absl::StrCat("state/", entry.parameter.name, "/",
                      is_adam_ ? kAdamNames.at(moment) : "momentum_buffer");
}

}  // namespace convoy
