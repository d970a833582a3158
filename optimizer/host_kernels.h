// The optimizer's vectorized CPU kernels. Their results are the same on every processor.
#pragma once

#include <memory>

#include "optimizer/internal/kernels.h"

namespace convoy {

std::shared_ptr<Kernels> MakeHostKernels(const Job& job, ParallelFor threads);

}  // namespace convoy
