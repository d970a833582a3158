// Which samples each rank trains on in each step.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

struct SamplerOptions {
  int64_t size = 0;          // Of the data set.
  int64_t global_batch = 0;  // Over all ranks; from 1 to `size`.
  uint64_t seed = 0;
  bool shuffle = true;
  std::string name = "sampler";  // In the checkpoint.
};

// Each epoch is a new shuffle, cut into global batches; the samples left over are skipped in that
// epoch. The batches depend on the seed and the sizes alone, not on the number of ranks or the
// platform, and take no memory for the order. The position is in the checkpoint, and moves only
// when a step completes. A resumed run keeps its saved seed.
//
// Every rank makes it, with the same options. Cheap to copy, and for the thread that makes the
// steps.
class Sampler {
 public:
  static absl::StatusOr<Sampler> Create(Scaffold& scaffold, SamplerOptions options);

  // The indices of this rank's share of a batch, which stay valid until the step ends. Their number
  // is offered as the step's weight. Shares differ by at most one sample, and may be empty.
  //
  // Each call in an op gives the next batch, as micro-steps need, so every rank calls it equally
  // often. Another op of the same step gets the same batches again.
  std::span<const int64_t> Batch(Step& step);

  // How many batches an epoch has. A loop that calls Batch several times in each step divides this
  // by that number.
  int64_t steps_per_epoch() const;
  // Of the next batch, from 0.
  int64_t epoch() const;

 private:
  class Position;
  explicit Sampler(std::shared_ptr<Position> position);

  std::shared_ptr<Position> position_;
};

}  // namespace convoy
