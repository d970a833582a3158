#include "optimizer/internal/fused_update.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/internal/finite.h"
#include "core/internal/macros.h"
#include "optimizer/internal/overlap.h"

namespace convoy {
namespace {

UpdateStep::Rule KernelRuleOf(const UpdateRule& rule) {
  using enum UpdateStep::Rule;
  if (const auto* adam = std::get_if<AdamRule>(&rule)) return adam->amsgrad ? kAmsGrad : kAdam;
  const auto& sgd = std::get<SgdRule>(rule);
  if (sgd.momentum == 0) return kSgd;
  return sgd.nesterov ? kNesterov : kMomentum;
}

UpdateStep::Coefficients CoefficientsOf(const UpdateRule& rule, int64_t number) {
  if (const auto* sgd = std::get_if<SgdRule>(&rule)) {
    // The first gradient becomes the momentum as it is.
    return {.rate = sgd->learning_rate,
            .decay = sgd->weight_decay,
            .mean_keeps = sgd->momentum,
            .mean_takes = number > 1 ? 1 - sgd->dampening : 1};
  }
  const auto& adam = std::get<AdamRule>(rule);
  const auto bias = [number](double beta) { return 1 - std::pow(beta, number); };
  return {.rate = adam.learning_rate / bias(adam.beta1),
          .decay = adam.decoupled_decay ? 0 : adam.weight_decay,
          .shrink = adam.decoupled_decay ? 1 - (adam.learning_rate * adam.weight_decay) : 1,
          .mean_keeps = adam.beta1,
          .mean_takes = 1 - adam.beta1,
          .square_keeps = adam.beta2,
          .root_scale = 1 / std::sqrt(bias(adam.beta2)),
          .epsilon = adam.epsilon};
}

}  // namespace

size_t CountMoments(const UpdateRule& rule) {
  if (const auto* sgd = std::get_if<SgdRule>(&rule)) return sgd->momentum == 0 ? 0 : 1;
  return std::get<AdamRule>(rule).amsgrad ? 3 : 2;
}

FusedUpdate::FusedUpdate(std::shared_ptr<Kernels> kernels,
                         std::shared_ptr<const GradientCheck> check, size_t tensors,
                         std::function<void(size_t)> take_back)
    : kernels_(std::move(kernels)),
      check_(std::move(check)),
      take_back_(std::move(take_back)),
      counts_in_previous_(tensors) {}

// A verdict remembers only the one before it, so every older update must be settled first. The GPU
// still has at least one whole step to compute meanwhile.
absl::Status FusedUpdate::Begin(bool unscales) {
  CONVOY_RETURN_IF_ERROR(Settle(previous_));
  if (current_.run + 1 != check_->runs()) CONVOY_RETURN_IF_ERROR(Settle(current_));
  std::swap(previous_, current_);
  std::ranges::fill(counts_in_previous_, 0);
  for (const size_t index : previous_.counted) ++counts_in_previous_[index];
  current_.run = check_->runs();
  current_.verdict = check_->copy();
  unscales_ = unscales;
  added_.clear();
  weights_.clear();
  return absl::OkStatus();
}

void FusedUpdate::Add(const UpdateRule& rule, const Target& target) {
  if (CountMoments(rule) > 0) current_.counted.push_back(target.index);
  if (target.weights.bytes.empty()) return;
  const int64_t unsure = counts_in_previous_.at(target.index);
  UpdateStep::Settings settings{.rule = KernelRuleOf(rule),
                                .type = FloatTypeOf(target.weights.dtype),
                                .has_masters = target.master != nullptr,
                                .unscales = unscales_,
                                .verdict = check_->verdict(),
                                .usual = CoefficientsOf(rule, target.number)};
  settings.after_skip = unsure == 0
                            ? settings.usual
                            : CoefficientsOf(rule, std::max<int64_t>(target.number - unsure, 1));
  const UpdateStep::Piece piece{.elements = target.weights.elements(),
                                .weights = target.weights.bytes.data(),
                                .gradient = target.gradient,
                                .master = target.master,
                                .moments = target.moments};
  added_.emplace_back(settings, piece);
  weights_.push_back(target.weights.bytes);
}

absl::Status FusedUpdate::End() {
  const size_t most = WeightsOverlap() ? 1 : batch_.pieces.size();
  for (auto next = added_.begin(); next != added_.end();) {
    batch_.settings = next->first;
    for (batch_.count = 0;
         batch_.count < most && next != added_.end() && next->first == batch_.settings; ++next) {
      batch_.pieces.at(batch_.count++) = next->second;
    }
    CONVOY_RETURN_IF_ERROR(kernels_->Update(batch_));
  }
  return current_.verdict.is_late() ? absl::OkStatus() : Settle();
}

bool FusedUpdate::WeightsOverlap() {
  std::ranges::sort(weights_, {}, [](std::span<std::byte> bytes) { return bytes.data(); });
  return std::ranges::adjacent_find(weights_, RunsInto) != weights_.end();
}

absl::Status FusedUpdate::Settle() {
  CONVOY_RETURN_IF_ERROR(Settle(previous_));
  return Settle(current_);
}

absl::Status FusedUpdate::Settle(Unsettled& update) {
  if (!update.counted.empty()) {
    CONVOY_ASSIGN_OR_RETURN(const auto verdict, update.verdict.Await<GradientVerdict>());
    if (verdict.skips) std::ranges::for_each(update.counted, std::cref(take_back_));
  }
  update.run = 0;
  update.counted.clear();
  return absl::OkStatus();
}

void FusedUpdate::Forget() { previous_ = current_ = {}; }

}  // namespace convoy
