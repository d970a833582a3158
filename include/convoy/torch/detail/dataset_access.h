// How AddDatasetPipeline reads a torch::data data set.
#pragma once

#include <torch/csrc/utils/variadic.h>  // The map.h of libtorch 1.13 needs it first.
#include <torch/data/datasets/base.h>
#include <torch/data/datasets/map.h>
#include <torch/data/datasets/shared.h>
#include <torch/data/transforms/base.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <ranges>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "convoy/input/fingerprint.h"
#include "convoy/input/pipeline.h"
#include "convoy/torch/private_randomness.h"

namespace convoy::detail {

// Whether a transform or a data set has libtorch's own loop over the examples of a batch, and so
// treats each example by itself. A pointer to a member has the type of the class that declares it.
template <typename T>
concept TransformsEachAlone =
    std::same_as<decltype(&T::apply_batch),
                 decltype(&torch::data::transforms::Transform<
                          typename T::InputType, typename T::OutputType>::apply_batch)>;

template <typename D>
concept GetsEachAlone =
    std::same_as<decltype(&D::get_batch),
                 decltype(&torch::data::datasets::Dataset<typename D::SelfType,
                                                          typename D::ExampleType>::get_batch)>;

template <typename D>
inline constexpr bool kMakesEachAlone = GetsEachAlone<D>;
template <typename D, typename T>
inline constexpr bool kMakesEachAlone<torch::data::datasets::MapDataset<D, T>> =
    (kMakesEachAlone<D> && TransformsEachAlone<T>);
template <typename D>
inline constexpr bool kMakesEachAlone<torch::data::datasets::SharedBatchDataset<D>> =
    kMakesEachAlone<D>;

template <typename D>
inline constexpr bool kIsMapDataset = false;
template <typename D, typename T>
inline constexpr bool kIsMapDataset<torch::data::datasets::MapDataset<D, T>> = true;

// What get_batch gives for the samples. As far as the examples are made one by one, each draws its
// random numbers from its own seed, and so is the same whichever rank's share it is in.
template <typename Dataset>
typename Dataset::BatchType GetSeededBatch(Dataset& dataset,
                                           std::span<const Indices::Sample> samples) {
  if constexpr (kMakesEachAlone<Dataset>) {
    typename Dataset::BatchType batch;
    batch.reserve(samples.size());
    for (const Indices::Sample& sample : samples) {
      const PrivateRandomness randomness(sample.seed);
      const size_t index = sample.index;
      batch.push_back(std::move(dataset.get_batch(index).front()));
    }
    return batch;
  } else if constexpr (kIsMapDataset<Dataset>) {
    // Its parts are not const, although it hands them out so.
    auto& source = const_cast<typename Dataset::DatasetType&>(dataset.dataset());
    auto& transform = const_cast<typename Dataset::TransformType&>(dataset.transform());
    return transform.apply_batch(GetSeededBatch(source, samples));
  } else {
    std::vector<size_t> request;
    request.reserve(samples.size());
    for (const Indices::Sample& sample : samples) request.push_back(sample.index);
    return dataset.get_batch(request);
  }
}

// Adds the tensors and numbers of a batch, also those in examples, pairs, tuples and lists.
template <typename T>
void AddContent(const T& value, Fingerprint& fingerprint) {
  if constexpr (std::same_as<T, at::Tensor>) {
    if (!value.defined()) return;
    const at::Tensor dense = value.to(at::kCPU).contiguous();
    fingerprint.Add({static_cast<const std::byte*>(dense.data_ptr()), dense.nbytes()});
  } else if constexpr (std::is_arithmetic_v<T>) {
    fingerprint.Add(std::as_bytes(std::span(&value, 1)));
  } else if constexpr (std::ranges::range<const T>) {
    for (const auto& element : value) AddContent(element, fingerprint);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](const auto&... parts) { (AddContent(parts, fingerprint), ...); }, value);
  } else if constexpr (requires { value.data; }) {
    AddContent(value.data, fingerprint);
    if constexpr (requires { value.target; }) AddContent(value.target, fingerprint);
  }
}

// Reads the first example, the last, and some that are evenly spread in between, twice each.
// `add_example` adds the content of the example with that index. The result is empty if the
// examples come out differently the second time, since a change of the data could then not be told.
absl::StatusOr<Fingerprint> ProbeDataset(
    Job& job, const std::string& name, int64_t size,
    const std::function<void(size_t index, Fingerprint&)>& add_example);

}  // namespace convoy::detail
