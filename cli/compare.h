// Compares the tensors of two sources, bit for bit.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/checkpoint/tensor_source.h"

namespace convoy {

struct TensorDifference {
  std::string name;
  // The tensor's spec in each source, or nothing if that source lacks it.
  std::optional<TensorSpec> first;
  std::optional<TensorSpec> second;

  // The following are computed only if the two specs are equal.
  size_t elements = 0;      // How many elements differ in their bits, so 0 and -0 differ.
  size_t nan_elements = 0;  // How many of those are NaN in either source.
  double largest = 0;       // The largest absolute difference, leaving out NaNs.

  // Returns text such as "w: 2 of 6 elements differ, by at most 0.25". The labels name the sources.
  std::string ToString(absl::string_view first_label, absl::string_view second_label) const;
};

// Returns the tensors that are not identical, sorted by name. It holds one tensor of each source in
// memory at a time. Steps and skipped tensors are not compared.
absl::StatusOr<std::vector<TensorDifference>> CompareSources(TensorSource& first,
                                                             TensorSource& second);

}  // namespace convoy
