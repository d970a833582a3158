// Uses a torch::data data set as the source of an input pipeline, in place of a DataLoader.
#pragma once

#include <torch/data/example.h>

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "convoy/input/fingerprint.h"
#include "convoy/input/pipeline.h"
#include "convoy/torch/detail/dataset_access.h"

namespace convoy {

// Adds a pipeline over a data set that has a size and random access, with or without transforms,
// and returns a `StatusOr<Pipeline<Batch>>`. A batch is what the data set's `get_batch` returns, so
// `dataset.map(Stack<>())` yields two tensors. The rules of AddPipeline apply.
//
// As with a DataLoader, each thread gets a copy of the data set, unless it comes from
// `torch::data::datasets::make_shared_dataset`. The data set and its transforms may call
// torch::rand and the like. Each example draws from its own generator, whose seed is derived from
// the run's seed, the epoch and the example's index.
//
// The calling thread reads up to 32 examples twice, so that a resumed run can tell whether the data
// has changed.
template <typename Dataset>
auto AddDatasetPipeline(Scaffold& scaffold, Dataset dataset, const PipelineOptions& options) {
  static_assert(!Dataset::is_stateful,
                "A stateful data set has a position of its own, which no checkpoint can hold.");
  using Batch = typename Dataset::BatchType;
  const Indices indices{.size = static_cast<int64_t>(dataset.size().value_or(0))};
  const absl::StatusOr<Fingerprint> fingerprint =
      detail::ProbeDataset(scaffold.job(), options.name, indices.size,
                           [copy = dataset](size_t index, Fingerprint& sum) mutable {
                             detail::AddContent(copy.get_batch(std::vector<size_t>{index}), sum);
                           });
  if (!fingerprint.ok()) return absl::StatusOr<Pipeline<Batch>>(fingerprint.status());
  auto get = [dataset = std::move(dataset)](std::span<const Indices::Sample> samples) mutable {
    // No tensors can be stacked for an empty share, so one sample gives the shapes.
    if constexpr (requires(Batch batch) { batch.data.slice(0, 0, 0); }) {
      if (samples.empty()) {
        Batch batch = dataset.get_batch(std::vector<size_t>{0});
        batch.data = batch.data.slice(0, 0, 0);
        if constexpr (requires { batch.target.slice(0, 0, 0); }) {
          batch.target = batch.target.slice(0, 0, 0);
        }
        return batch;
      }
    }
    return detail::GetSeededBatch(dataset, samples);
  };
  auto pipeline = AddPipeline(scaffold, indices, options, std::move(get));
  if (pipeline.ok()) AddDataFingerprint(scaffold, options.name, *fingerprint);
  return pipeline;
}

}  // namespace convoy
