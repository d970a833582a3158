// Comparing the tensors of two sources, bit for bit.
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
  // Nothing where a source lacks the tensor.
  std::optional<TensorSpec> first;
  std::optional<TensorSpec> second;

  // Counted only if the two specs are equal.
  size_t elements = 0;      // Those whose bits differ, so 0 and -0 too.
  size_t nan_elements = 0;  // Those among them that are NaN on either side.
  double largest = 0;       // The largest absolute difference among the others.

  // Such as "w: 2 of 6 elements differ, by at most 0.25". The labels stand for the sources.
  std::string ToString(absl::string_view first_label, absl::string_view second_label) const;
};

// The tensors that are not identical, sorted by name. Holds one tensor of each source in memory at
// a time. Steps and skipped tensors are not compared.
absl::StatusOr<std::vector<TensorDifference>> CompareSources(TensorSource& first,
                                                             TensorSource& second);

}  // namespace convoy
