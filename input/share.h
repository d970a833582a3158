// Divides a batch among the ranks.
#pragma once

#include <algorithm>
#include <cstdint>

namespace convoy {

// One rank's contiguous part of a batch. If the batch does not divide evenly, the first ranks get
// one sample more.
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
