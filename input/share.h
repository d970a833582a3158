// Divides a batch among the ranks, or among the parts of a step.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/internal/part_run.h"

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

// The shares of each batch that one rank computes: that of the rank, or else those of its parts.
struct OwnShares {
  static OwnShares Of(int parts, int rank, int ranks) {
    const int shares = parts > 0 ? parts : ranks;
    return {PartRun::Of(shares, rank, ranks), shares};
  }

  // Returns this rank's share number `index`, counted from 0.
  Share At(int index, int64_t batch) const { return Share::Of(batch, own.first + index, all); }

  PartRun own{0, 1};
  int all = 1;
};

}  // namespace convoy
