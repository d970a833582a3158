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
#include "convoy/torch/to_device.h"

namespace convoy {
namespace detail {

// Implements AddDatasetPipeline. `wrap` gets the map that reads the data set, and returns the map
// to use.
template <typename Dataset, typename Wrap>
auto AddWrappedDataset(Scaffold& scaffold, Dataset dataset, const PipelineOptions& options,
                       const Wrap& wrap) {
  static_assert(!Dataset::is_stateful,
                "A stateful data set has a position of its own, which no checkpoint can hold.");
  using Batch = typename Dataset::BatchType;
  const Indices indices{.size = static_cast<int64_t>(dataset.size().value_or(0))};
  const absl::StatusOr<Fingerprint> fingerprint =
      ProbeDataset(scaffold.job(), options.name, indices.size,
                   [copy = dataset](size_t index, Fingerprint& sum) mutable {
                     AddContent(copy.get_batch(std::vector<size_t>{index}), sum);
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
    return GetSeededBatch(dataset, samples);
  };
  auto pipeline = AddPipeline(scaffold, indices, options, wrap(std::move(get)));
  if (pipeline.ok()) AddDataFingerprint(scaffold, options.name, *fingerprint);
  return pipeline;
}

}  // namespace detail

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
  return detail::AddWrappedDataset(scaffold, std::move(dataset), options,
                                   [](auto map) { return map; });
}

// Adds a pipeline over a data set, as the overload without a device does, whose tensors arrive on
// `device`. ToDevice says how they get there.
template <typename Dataset>
auto AddDatasetPipeline(Scaffold& scaffold, Dataset dataset, const PipelineOptions& options,
                        c10::Device device) {
  return detail::AddWrappedDataset(scaffold, std::move(dataset), options,
                                   [device](auto map) { return ToDevice(device, std::move(map)); });
}

}  // namespace convoy
