// Code that DataParallel::Update runs between averaging the gradients and stepping the optimizer.
#pragma once

#include <functional>

#include "convoy/session_manager/step.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// A function for DataParallelOptions::gradient_hooks. It is called on every rank with the same
// averaged, finite gradients, under their parameters' names. It may change them in place, provided
// that it does the same on all ranks, and may throw.
using GradientHook = std::function<void(Step& step, const NamedTensors& gradients)>;

// Returns a gradient hook that scales the gradients down so that their joint L2 norm is at most
// `max_norm`. It logs the norm before clipping as the metric "gradient_norm".
GradientHook ClipGradientNorm(double max_norm);

}  // namespace convoy
