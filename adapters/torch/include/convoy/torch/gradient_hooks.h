// Code that DataParallel::Update runs between averaging the gradients and stepping the optimizer.
#pragma once

#include <cstdint>
#include <functional>

#include "convoy/session_manager/step.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Called on every rank with the same finite gradients, under their parameters' names. It may change
// them in place, alike on all ranks, and may throw.
using GradientHook = std::function<void(Step& step, const NamedTensors& gradients)>;

// Scales the gradients down so that their joint L2 norm is at most `max_norm`. Logs the norm that
// they had as the metric "gradient_norm".
GradientHook ClipGradientNorm(double max_norm);

// In each multiple of `every_steps`, logs each gradient's L2 norm as "gradient_norms/NAME".
GradientHook LogGradientNorms(int64_t every_steps = 100);

}  // namespace convoy
