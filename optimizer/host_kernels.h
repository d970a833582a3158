// Vector code, whose results do not depend on the processor.
#pragma once

#include "collectives/internal/memory.h"
#include "core/internal/update_step.h"

namespace convoy {

// `dtype` is a float.
UpdateStep::Element ElementOf(DType dtype);

void RunOnHost(const UpdateStep& step);
double SumOfSquares(const Memory& floats);

}  // namespace convoy
