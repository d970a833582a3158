// Which parts of a step a rank computes.
#pragma once

#include <cstdint>

namespace convoy {

// The consecutive parts from `first` up to, but without, `end`.
struct PartRun {
  // The runs of all ranks are in rank order. None is empty, since there are never more ranks than
  // parts.
  static PartRun Of(int64_t parts, int rank, int ranks) {
    return {static_cast<int>(parts * rank / ranks), static_cast<int>(parts * (rank + 1) / ranks)};
  }

  int size() const { return end - first; }

  int first = 0;
  int end = 0;
};

}  // namespace convoy
