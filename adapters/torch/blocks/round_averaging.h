// Averages the gradients of a step's parts for a model with sharded blocks.
//
// No rank has room for whole sums, so the parts are dealt in rounds: in each, the ranks compute
// consecutive parts, and every block's gradients go to the owners of their slices at once. Each
// owner then builds the same tree as in collectives/internal/part_tree.h, from left to right.
#pragma once

#include <memory>

#include "adapters/torch/blocks/block_gradients.h"
#include "adapters/torch/parts/part_averaging.h"

namespace convoy {

// All arguments must outlive the result.
std::unique_ptr<PartAveraging> AverageInRounds(PartedModels& all, PartedModel& model,
                                               BlockGradients& blocks, Step& step);

}  // namespace convoy
