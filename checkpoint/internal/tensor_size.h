// The size of a tensor whose shape came from a file, and so may be anything.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "convoy/core/tensor.h"

namespace convoy {

inline constexpr size_t kMaxDimensions = 255;

// Nothing if there are too many dimensions, one is negative, their product overflows, or the
// elements do not fill whole bytes. Otherwise `spec.elements()` and `spec.bytes()` are right.
inline std::optional<uint64_t> CheckedBytes(const TensorSpec& spec) {
  if (spec.shape.size() > kMaxDimensions) return std::nullopt;
  auto bits = static_cast<int64_t>(DTypeBits(spec.dtype));
  for (const int64_t size : spec.shape) {
    if (size < 0 || size > std::numeric_limits<int64_t>::max() / bits) return std::nullopt;
    bits *= std::max<int64_t>(size, 1);
  }
  if (spec.elements() != 0 && bits % 8 != 0) return std::nullopt;
  return spec.bytes();
}

}  // namespace convoy
