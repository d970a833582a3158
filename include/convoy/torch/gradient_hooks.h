// Code that DataParallel::Update runs between averaging the gradients and stepping the optimizer.
#pragma once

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

}  // namespace convoy
