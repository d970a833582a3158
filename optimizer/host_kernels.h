// The optimizer's vectorized CPU kernels. Their results are the same on every processor.
#pragma once

#include "collectives/internal/memory.h"
#include "core/internal/update_step.h"

namespace convoy {

// `dtype` must be F16, BF16, F32 or F64.
UpdateStep::Element ElementOf(DType dtype);

void RunOnHost(const UpdateStep& step);
double SumOfSquares(const Memory& floats);

}  // namespace convoy
