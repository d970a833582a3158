// A torch::data data set as the source of a pipeline.
#pragma once

#include <torch/data/example.h>

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "convoy/input/pipeline.h"

namespace convoy {

// As AddPipeline, for a data set with a size and random access, with or without transforms. Its
// batches are what its get_batch gives, so `dataset.map(Stack<>())` gives two tensors.
//
// As with a DataLoader, each thread gets a copy; torch::data::datasets::make_shared_dataset avoids
// that. The data set must not draw from libtorch's generator, which is the training thread's. For
// random augmentation use AddPipeline with Indices, whose samples have seeds.
template <typename Dataset>
auto AddDatasetPipeline(Scaffold& scaffold, Dataset dataset, const PipelineOptions& options) {
  static_assert(!Dataset::is_stateful,
                "A stateful data set has a position of its own, which no checkpoint can hold.");
  using Batch = typename Dataset::BatchType;
  const Indices indices{.size = static_cast<int64_t>(dataset.size().value_or(0))};
  auto get = [dataset = std::move(dataset)](std::span<const Indices::Sample> samples) mutable {
    std::vector<size_t> request;
    request.reserve(samples.size());
    for (const Indices::Sample& sample : samples) request.push_back(sample.index);
    // No tensors can be stacked for an empty share, so one sample gives the shapes.
    if constexpr (requires(Batch batch) { batch.data.slice(0, 0, 0); }) {
      if (request.empty()) {
        Batch batch = dataset.get_batch(std::vector<size_t>{0});
        batch.data = batch.data.slice(0, 0, 0);
        if constexpr (requires { batch.target.slice(0, 0, 0); }) {
          batch.target = batch.target.slice(0, 0, 0);
        }
        return batch;
      }
    }
    return Batch(dataset.get_batch(request));
  };
  return AddPipeline(scaffold, indices, options, std::move(get));
}

}  // namespace convoy
