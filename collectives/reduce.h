// The arithmetic of a reduction.
#pragma once

#include <cstddef>
#include <span>

#include "convoy/collectives/communicator.h"
#include "core/internal/blend.h"

namespace convoy {

struct Contribution {
  const std::byte* data;
  double weight;  // It must be positive, and only a mean of floats uses it.
};

bool IsReducible(DType dtype);

// Combines the contributions, element by element and in the order given, into `out`, which may be
// one of them. With no contribution the result is zero.
void Reduce(DType dtype, ReduceOp op, std::span<const Contribution> contributions,
            std::span<std::byte> out);

void BlendOnHost(DType dtype, const BlendPiece& piece);

}  // namespace convoy
