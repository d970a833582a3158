// How AddDatasetPipeline reads a torch::data data set. It is not part of the API.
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

// Whether a transform inherits libtorch's loop over the examples of a batch, and so treats each
// example separately. The test works because a pointer to a member has the type of the class that
// declares the member.
template <typename T>
concept TransformsEachAlone =
    std::same_as<decltype(&T::apply_batch),
                 decltype(&torch::data::transforms::Transform<
                          typename T::InputType, typename T::OutputType>::apply_batch)>;

// Whether a data set inherits libtorch's loop, and so gets each example separately.
template <typename D>
concept GetsEachAlone =
    std::same_as<decltype(&D::get_batch),
                 decltype(&torch::data::datasets::Dataset<typename D::SelfType,
                                                          typename D::ExampleType>::get_batch)>;

// Whether a data set and all its transforms treat each example separately.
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

// Returns the data set's batch for `samples`. Wherever examples are made one by one, each draws its
// random numbers from its own seed, and so is the same whichever rank gets it.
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
    // The source and the transform are not const objects, although the accessors return them so.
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

// Adds a batch's tensors and numbers to the fingerprint, including those inside examples, pairs,
// tuples and lists.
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

// Fingerprints a data set from its first example, its last, and some evenly spaced ones in between.
// `add_example` adds the content of one example. Each is read twice, and if the two readings differ
// the result is empty, since a change in the data could then not be detected.
absl::StatusOr<Fingerprint> ProbeDataset(
    Job& job, const std::string& name, int64_t size,
    const std::function<void(size_t index, Fingerprint&)>& add_example);

}  // namespace convoy::detail
