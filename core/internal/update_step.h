// The elementwise update of SGD and Adam, in libtorch's order of operations. The host's vectorized
// loops and the GPU's kernel both run this code.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "core/internal/float16.h"

#ifdef __CUDACC__
#define CONVOY_KERNEL_CODE __device__
#else
#define CONVOY_KERNEL_CODE
#endif

namespace convoy {

struct UpdateStep {
  enum class Rule : uint8_t { kSgd, kMomentum, kNesterov, kAdam, kAmsGrad };
  enum class Element : uint8_t { kF16, kBF16, kF32, kF64 };

  Rule rule = Rule::kSgd;
  Element element = Element::kF32;  // The element type of all five arrays below.
  uint64_t elements = 0;
  void* weights = nullptr;
  const void* gradient = nullptr;
  // The optimizer's moments: the first, the second, and AMSGrad's maximum of the second. Those that
  // the rule does not use may be null.
  void* mean = nullptr;
  void* square = nullptr;
  void* largest_square = nullptr;

  // If not null, this points to the squared norm of all gradients, which are clipped to `max_norm`.
  const double* squared_norm = nullptr;
  double max_norm = 0;

  double rate = 0;
  double decay = 0;   // Weight decay: this multiple of the weight is added to the gradient.
  double shrink = 1;  // Decoupled weight decay: the weight is first multiplied by this.
  double mean_keeps = 0;
  double mean_takes = 1;
  double square_keeps = 0;
  double root_scale = 1;  // The bias correction for the square root of the second moment.
  double epsilon = 0;
};

// Calls `visit` with a value of the C++ type that `element` names.
CONVOY_KERNEL_CODE void VisitElement(UpdateStep::Element element, const auto& visit) {
  if (element == UpdateStep::Element::kF32) visit(float{});
  if (element == UpdateStep::Element::kF64) visit(double{});
  if (element == UpdateStep::Element::kF16) visit(Float16{});
  if (element == UpdateStep::Element::kBF16) visit(BFloat16{});
}

// Updates the elements at the indices first, first + stride, first + 2 * stride, and so on.
template <typename T, UpdateStep::Rule Rule>
CONVOY_KERNEL_CODE void StepElements(const UpdateStep& step, uint64_t first, uint64_t stride) {
  using enum UpdateStep::Rule;
  using Real = Computed<T>;
  const double norm = step.squared_norm == nullptr ? 0 : std::sqrt(*step.squared_norm);
  const auto scale = static_cast<Real>(norm > step.max_norm ? step.max_norm / norm : 1);
  const auto rate = static_cast<Real>(step.rate);
  const auto decay = static_cast<Real>(step.decay);
  const auto shrink = static_cast<Real>(step.shrink);
  const auto mean_keeps = static_cast<Real>(step.mean_keeps);
  const auto mean_takes = static_cast<Real>(step.mean_takes);
  const auto square_keeps = static_cast<Real>(step.square_keeps);
  const auto square_takes = static_cast<Real>(1 - step.square_keeps);
  const auto root_scale = static_cast<Real>(step.root_scale);
  const auto epsilon = static_cast<Real>(step.epsilon);
  T* __restrict const weights = static_cast<T*>(step.weights);
  const T* __restrict const gradient = static_cast<const T*>(step.gradient);
  T* __restrict const means = static_cast<T*>(step.mean);
  T* __restrict const squares = static_cast<T*>(step.square);
  T* __restrict const largest_squares = static_cast<T*>(step.largest_square);

  // Flush tiny moments to zero. Those of an unused weight would otherwise decay to subnormal
  // numbers and stay there, and arithmetic on subnormal numbers is many times slower.
  const auto flush = [](Real moment) {
    return std::fabs(moment) < std::numeric_limits<Real>::min() ? Real{0} : moment;
  };
  for (uint64_t i = first, end = step.elements; i < end; i += stride) {
    const Real weight = Load(weights[i]) * shrink;
    Real direction = (Load(gradient[i]) * scale) + (decay * weight);
    if constexpr (Rule != kSgd) {
      const Real slope = direction;
      direction = flush((Load(means[i]) * mean_keeps) + (slope * mean_takes));
      Store(direction, means[i]);
      if constexpr (Rule == kNesterov) direction = slope + (direction * mean_keeps);
      if constexpr (Rule == kAdam || Rule == kAmsGrad) {
        Real square = flush((Load(squares[i]) * square_keeps) + (square_takes * slope * slope));
        Store(square, squares[i]);
        if constexpr (Rule == kAmsGrad) {
          square = Load(largest_squares[i]) > square ? Load(largest_squares[i]) : square;
          Store(square, largest_squares[i]);
        }
        direction /= (std::sqrt(square) * root_scale) + epsilon;
      }
    }
    Store(weight - (rate * direction), weights[i]);
  }
}

CONVOY_KERNEL_CODE inline void RunUpdateStep(const UpdateStep& step, uint64_t first,
                                             uint64_t stride) {
  VisitElement(step.element, [&]<typename T>(T) {
    using Rule = UpdateStep::Rule;
    if (step.rule == Rule::kSgd) StepElements<T, Rule::kSgd>(step, first, stride);
    if (step.rule == Rule::kMomentum) StepElements<T, Rule::kMomentum>(step, first, stride);
    if (step.rule == Rule::kNesterov) StepElements<T, Rule::kNesterov>(step, first, stride);
    if (step.rule == Rule::kAdam) StepElements<T, Rule::kAdam>(step, first, stride);
    if (step.rule == Rule::kAmsGrad) StepElements<T, Rule::kAmsGrad>(step, first, stride);
  });
}

}  // namespace convoy
