// Divides a batch among the ranks, or among the parts of a step.
#pragma once

#include <algorithm>
#include <cstdint>

namespace convoy {

// Consecutive samples of a batch. If the batch does not divide evenly, the first shares get one
// sample more.
struct Share {
  static Share Of(int64_t batch, int64_t rank, int64_t ranks) {
    const int64_t least = batch / ranks;
    const int64_t larger = batch % ranks;
    return {(rank * least) + std::min(rank, larger), least + (rank < larger ? 1 : 0)};
  }

  int64_t first = 0;
  int64_t size = 0;
};

}  // namespace convoy
