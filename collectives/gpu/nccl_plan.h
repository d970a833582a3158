// Which of NCCL's calls make up one of convoy's collectives.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "collectives/collective.h"
#include "collectives/gpu/nccl.h"

namespace convoy {

struct NcclPlan {
  // To fill with zeros first. A factor of 0 alone would let a weightless rank's NaNs through.
  std::vector<std::span<std::byte>> zeros;
  std::vector<NcclCall> calls;
  NcclReduction reduction;
};

// `headers` are all ranks', which agree. `scratch` is GPU memory, of one size on all ranks.
NcclPlan PlanNcclCalls(const Collective& collective, std::span<const Header> headers, int rank,
                       std::span<std::byte> scratch);

// A rank's weight over the sum of all; 0 if that is 0.
double ShareOfWeight(std::span<const Header> headers, int rank);

}  // namespace convoy
