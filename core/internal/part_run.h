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

// The numbers of one rank's parts.
struct OwnParts {
  static OwnParts InRun(int parts, int rank, int ranks) {
    const PartRun run = PartRun::Of(parts, rank, ranks);
    return {.first = run.first, .count = run.size(), .all = parts};
  }
  // The parts are dealt like cards, so that those which the ranks compute at one time are
  // consecutive.
  static OwnParts InRounds(int parts, int rank, int ranks) {
    return {
        .first = rank, .stride = ranks, .count = (parts - rank + ranks - 1) / ranks, .all = parts};
  }

  int At(int index) const { return first + (index * stride); }
  int IndexOf(int part) const { return (part - first) / stride; }

  int first = 0;
  int stride = 1;
  int count = 1;
  int all = 1;  // The number of parts on all ranks.
};

}  // namespace convoy
