// Gives every rank the slices of the weights that the other ranks have updated.
#pragma once

#include <span>
#include <vector>

#include "adapters/torch/gate/tensor_gate.h"
#include "convoy/torch/data_parallel.h"
#include "optimizer/internal/weight_gather.h"

namespace convoy {

// With DataParallelOptions::overlap_gather, the weights travel while the next forward pass begins.
// A gate then holds each op back until the weights that it uses have arrived.
class SharedWeights {
 public:
  struct Updated {
    at::Tensor parameter;
    at::Tensor contiguous;  // The parameter or a copy of it, in which this rank's slice is new.
  };

  SharedWeights(Job& job, const DataParallelOptions& options)
      : job_(job), overlaps_(options.overlap_gather), gather_(options.sync) {}

  // Every rank calls it, after Await.
  absl::Status Share(std::span<const Updated> updated);
  // Returns when all weights may be used.
  absl::Status Await();

 private:
  Job& job_;
  const bool overlaps_;
  std::vector<at::Tensor> travelling_;
  std::vector<Memory> memory_;
  // These come last, so that the gates open and the gather ends before the tensors are let go.
  WeightGather gather_;
  std::vector<TensorGate> gates_;
};

}  // namespace convoy
