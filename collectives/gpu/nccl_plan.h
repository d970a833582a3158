// Translates one of convoy's collectives into a list of NCCL calls.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "collectives/collective.h"
#include "collectives/gpu/nccl.h"

namespace convoy {

struct NcclPlan {
  // The memory to fill with zeros before the calls. On a rank of weight 0, multiplying by a factor
  // of 0 would still let NaNs through.
  std::vector<std::span<std::byte>> zeros;
  std::vector<NcclCall> calls;
  NcclReduction reduction;
};

// `headers` holds every rank's header, and they must agree. `scratch` is GPU memory that has the
// same size on all ranks.
NcclPlan PlanNcclCalls(const Collective& collective, std::span<const Header> headers, int rank,
                       std::span<std::byte> scratch);

// Returns the weight of `rank` divided by the sum of all weights, or 0 if that sum is 0.
double ShareOfWeight(std::span<const Header> headers, int rank);

}  // namespace convoy
