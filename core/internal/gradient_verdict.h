// The decision about a step's gradients: whether to apply them, and how to scale them. It is made
// and kept on the gradients' device. The host and the GPU's kernel both run this code.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/internal/exact_sum.h"
#include "core/internal/kernel_code.h"

namespace convoy {

struct GradientVerdict {
  double norm = 0;     // The gradients' joint L2 norm, without the loss scale.
  double clip = 1;     // The factor that brings the norm down to its limit.
  double unscale = 1;  // The factor that undoes the loss scale.
  // The lowest index of a gradient that is not finite, or -1 if none is known.
  int64_t first_bad = -1;

  // The loss scaler's state, as the next step must use it.
  int64_t good_steps = 0;
  float loss_scale = 1;

  bool skips = false;           // Whether the update must be left out.
  bool skipped_before = false;  // What `skips` was in the previous verdict.
  // Whether the update is left out only so that the loss scaler can try a lower scale.
  bool overflowed = false;
};

// A gradient, or a rank's slice of one, whose squares are to be summed.
struct MeasuredPiece {
  const void* data = nullptr;
  uint64_t elements = 0;
  uint32_t index = 0;  // The gradient's index among the flags.
  FloatType type = FloatType::kF32;
};

// Squares in double precision, so that a sum of the results is finite exactly if all values are.
template <typename T>
CONVOY_KERNEL_CODE double SquareOf(T stored) {
  const double value = Load(stored);
  if constexpr (sizeof(T) == sizeof(double)) {
    constexpr double kLargest = 1e280;
    if (std::fabs(value) > 1e140 && std::isfinite(value)) return kLargest;
  }
  return value * value;
}

struct Conclusion {
  GradientVerdict* verdict = nullptr;
  // The sum of all squares, followed by a flag for each gradient, which is above 0 if the gradient
  // is not finite. It is null if the gradients have not been measured.
  const double* measured = nullptr;
  const ExactSum* exact = nullptr;  // If set, this holds the sum of all squares instead.
  uint32_t gradients = 0;
  bool is_known_bad = false;
  double max_norm = 0;          // 0 turns clipping off.
  int64_t growth_interval = 0;  // 0 turns the loss scaler off.
};

inline constexpr float kSmallestLossScale = 1;
inline constexpr float kLargestLossScale = 0x1p32F;

// Replaces the previous verdict with this step's.
CONVOY_KERNEL_CODE inline void Conclude(const Conclusion& in) {
  GradientVerdict& out = *in.verdict;
  double squares = 0;
  if (in.measured != nullptr) squares = in.exact != nullptr ? in.exact->Total() : in.measured[0];
  out.skipped_before = out.skips;
  out.skips = in.is_known_bad || !std::isfinite(squares);
  out.unscale = 1.0 / out.loss_scale;
  out.norm = out.skips ? NAN : std::sqrt(squares) * out.unscale;
  out.clip = in.max_norm > 0 && out.norm > in.max_norm ? in.max_norm / out.norm : 1;
  out.first_bad = -1;
  for (uint32_t i = in.gradients; out.skips && in.measured != nullptr && i > 0; --i) {
    if (in.measured[i] > 0) out.first_bad = i - 1;
  }

  if (in.growth_interval == 0) return;
  out.overflowed = out.skips && out.loss_scale > kSmallestLossScale;
  if (out.overflowed) out.loss_scale /= 2;
  out.good_steps = out.skips ? 0 : out.good_steps + 1;
  if (out.good_steps < in.growth_interval) return;
  out.good_steps = 0;
  if (out.loss_scale < kLargestLossScale) out.loss_scale *= 2;
}

// A copy that is made only if a verdict skips its update.
struct UndonePiece {
  const void* from = nullptr;
  void* to = nullptr;
  uint64_t bytes = 0;
};

}  // namespace convoy
