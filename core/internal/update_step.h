// The elementwise update of SGD and Adam, in libtorch's order of operations. The host's vectorized
// loops and the GPU's kernel both run this code.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "core/internal/gradient_verdict.h"
#include "core/internal/kernel_code.h"

namespace convoy {

// One launch of the update, over tensors that share their type and their coefficients.
struct UpdateStep {
  enum class Rule : uint8_t { kSgd, kMomentum, kNesterov, kAdam, kAmsGrad };

  struct Coefficients {
    double rate = 0;
    double decay = 0;   // Weight decay: this multiple of the weight is added to the gradient.
    double shrink = 1;  // Decoupled weight decay: the weight is first multiplied by this.
    double mean_keeps = 0;
    double mean_takes = 1;
    double square_keeps = 0;
    double root_scale = 1;  // The bias correction for the square root of the second moment.
    double epsilon = 0;

    bool operator==(const Coefficients&) const = default;
  };

  // `weights` and `gradient` have the step's type. The other arrays have that type too, but are
  // 32-bit floats if it has 16 bits. No two arrays of a step may overlap.
  struct Piece {
    uint64_t elements = 0;
    void* weights = nullptr;
    const void* gradient = nullptr;
    void* master = nullptr;  // It is updated in place of `weights`, and rounded into them.
    // The optimizer's moments: the first, the second, and AMSGrad's maximum of the second. Those
    // that the rule does not use may be null.
    std::array<void*, 3> moments{};
  };

  struct Settings {
    Rule rule = Rule::kSgd;
    FloatType type = FloatType::kF32;
    bool has_masters = false;  // Only 16-bit weights may have them.
    bool unscales = true;      // Whether the gradients still carry the loss scale.
    const GradientVerdict* verdict = nullptr;
    // The coefficients depend on how many updates a tensor has had, and the host does not know yet
    // whether the previous one was skipped. So it supplies both cases, and the verdict chooses.
    Coefficients usual;
    Coefficients after_skip;

    bool operator==(const Settings&) const = default;
  };

  Settings settings;
  uint32_t count = 0;
  std::array<Piece, 64> pieces;  // With this many, the struct fits into a kernel's arguments.
};

// The indices first, first + stride, first + 2 * stride and so on, that are below `end`.
struct StridedRange {
  uint64_t first = 0;
  uint64_t end = 0;
  uint64_t stride = 1;
};

template <typename T, UpdateStep::Rule Rule, bool HasMaster>
CONVOY_KERNEL_CODE void StepElements(const UpdateStep::Settings& step,
                                     const UpdateStep::Piece& piece, StridedRange range) {
  using enum UpdateStep::Rule;
  using Real = Computed<T>;
  const GradientVerdict verdict = *step.verdict;
  const UpdateStep::Coefficients& with = verdict.skipped_before ? step.after_skip : step.usual;
  const auto scale = static_cast<Real>(verdict.clip * (step.unscales ? verdict.unscale : 1));
  const auto rate = static_cast<Real>(with.rate);
  const auto decay = static_cast<Real>(with.decay);
  const auto shrink = static_cast<Real>(with.shrink);
  const auto mean_keeps = static_cast<Real>(with.mean_keeps);
  const auto mean_takes = static_cast<Real>(with.mean_takes);
  const auto square_keeps = static_cast<Real>(with.square_keeps);
  const auto square_takes = static_cast<Real>(1 - with.square_keeps);
  const auto root_scale = static_cast<Real>(with.root_scale);
  const auto epsilon = static_cast<Real>(with.epsilon);
  T* __restrict const weights = static_cast<T*>(piece.weights);
  const T* __restrict const gradient = static_cast<const T*>(piece.gradient);
  Real* __restrict const masters = static_cast<Real*>(piece.master);
  Real* __restrict const means = static_cast<Real*>(piece.moments[0]);
  Real* __restrict const squares = static_cast<Real*>(piece.moments[1]);
  Real* __restrict const largest_squares = static_cast<Real*>(piece.moments[2]);

  // Flush tiny moments to zero. Those of an unused weight would otherwise decay to subnormal
  // numbers and stay there, and arithmetic on subnormal numbers is many times slower.
  const auto flush = [](Real moment) {
    return std::fabs(moment) < std::numeric_limits<Real>::min() ? Real{0} : moment;
  };
  for (uint64_t i = range.first; i < range.end; i += range.stride) {
    Real weight = (HasMaster ? masters[i] : Load(weights[i])) * shrink;
    Real direction = (Load(gradient[i]) * scale) + (decay * weight);
    if constexpr (Rule != kSgd) {
      const Real slope = direction;
      direction = means[i] = flush((means[i] * mean_keeps) + (slope * mean_takes));
      if constexpr (Rule == kNesterov) direction = slope + (direction * mean_keeps);
      if constexpr (Rule == kAdam || Rule == kAmsGrad) {
        Real square = squares[i] =
            flush((squares[i] * square_keeps) + (square_takes * slope * slope));
        if constexpr (Rule == kAmsGrad) {
          square = largest_squares[i] = largest_squares[i] > square ? largest_squares[i] : square;
        }
        direction /= (std::sqrt(square) * root_scale) + epsilon;
      }
    }
    weight -= rate * direction;
    if constexpr (HasMaster) masters[i] = weight;
    Store(weight, weights[i]);
  }
}

template <typename T, bool HasMaster>
CONVOY_KERNEL_CODE void StepByRule(const UpdateStep::Settings& step, const UpdateStep::Piece& piece,
                                   StridedRange range) {
  using enum UpdateStep::Rule;
  if (step.rule == kSgd) StepElements<T, kSgd, HasMaster>(step, piece, range);
  if (step.rule == kMomentum) StepElements<T, kMomentum, HasMaster>(step, piece, range);
  if (step.rule == kNesterov) StepElements<T, kNesterov, HasMaster>(step, piece, range);
  if (step.rule == kAdam) StepElements<T, kAdam, HasMaster>(step, piece, range);
  if (step.rule == kAmsGrad) StepElements<T, kAmsGrad, HasMaster>(step, piece, range);
}

// Updates the elements of one piece that are in `range`, unless the verdict skips the update.
CONVOY_KERNEL_CODE inline void RunUpdateStep(const UpdateStep::Settings& step,
                                             const UpdateStep::Piece& piece, StridedRange range) {
  if (range.first >= range.end || step.verdict->skips) return;
  VisitFloat(step.type, [&]<typename T>(T) {
    if constexpr (sizeof(T) == 2) {
      if (step.has_masters) return StepByRule<T, true>(step, piece, range);
    }
    StepByRule<T, false>(step, piece, range);
  });
}

}  // namespace convoy
