// A distributed sampler, which decides which samples each rank trains on in each step.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

// Options of Sampler::Create. They must be the same on every rank.
struct SamplerOptions {
  // The number of samples in the data set.
  int64_t size = 0;
  // The batch size summed over all ranks, from 1 to `size`.
  int64_t global_batch = 0;
  // The seed for shuffling. A resumed run keeps its saved seed.
  uint64_t seed = 0;
  // Whether each epoch is shuffled. If not, the indices come in ascending order.
  bool shuffle = true;
  // The name under which checkpoints hold the position. A second sampler needs another.
  std::string name = "sampler";
};

// Hands out the indices of each rank's share of each batch. Every epoch is shuffled anew and cut
// into global batches, and the samples left over are skipped in that epoch.
//
// The order is deterministic: it depends only on the seed and the sizes, not on the number of ranks
// or the platform. It is computed on demand, and takes no memory. The position is saved in
// checkpoints, and advances only when a step completes.
//
// Copies are cheap, and share one position. Use them only on the thread that runs the steps.
class Sampler {
 public:
  // Creates a sampler, and adds its position to the scaffold's state. Every rank calls it.
  static absl::StatusOr<Sampler> Create(Scaffold& scaffold, SamplerOptions options);

  // Returns the indices of this rank's share of a batch, which are valid until the step ends. Their
  // number is passed to Step::OfferSamples. Shares differ by at most one sample, and may be empty.
  //
  // Each call within one op returns the next batch, as micro-batches need, so every rank must call
  // it equally often. Another op of the same step gets the same batches again.
  //
  // With ScaffoldOptions::parts, call it in the loop over the parts. It then returns the current
  // part's share, and throws anywhere else.
  std::span<const int64_t> Batch(Step& step);

  // The number of batches in an epoch. If each step calls Batch several times, divide by that
  // number to get the steps.
  int64_t steps_per_epoch() const;
  // The epoch of the next batch, counted from 0.
  int64_t epoch() const;

 private:
  class Position;
  explicit Sampler(std::shared_ptr<Position> position);

  std::shared_ptr<Position> position_;
};

}  // namespace convoy
