// A tensor's memory without its shape, and the rule that divides a tensor among the ranks.

#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>

#include "convoy/core/tensor.h"

namespace convoy {

// The elements of a tensor that one rank owns when an optimizer is sharded. Slices are in rank
// order and have equal sizes, except that the last ones may be shorter or empty.
struct RankSlice {
  // Returns the distance between the starts of two slices.
  static size_t Stride(size_t elements, int ranks) {
    constexpr size_t kGranule = 16;  // A cache line of floats. It must equal kSliceGranule.
    return (elements + (kGranule * ranks) - 1) / (kGranule * ranks) * kGranule;
  }

  static RankSlice Of(size_t elements, int rank, int ranks) {
    const size_t each = Stride(elements, ranks);
    const size_t first = std::min(elements, each * rank);
    return {.first = first, .count = std::min(each, elements - first)};
  }

  size_t first = 0;
  size_t count = 0;
};

// A TensorView without its shape, so that creating one allocates nothing. It does not own the
// bytes.
struct Memory {
  static Memory Of(const TensorView& view) { return {view.spec().dtype, view.bytes(), view.gpu()}; }

  size_t element_bytes() const { return DTypeBits(dtype) / 8; }
  size_t elements() const { return bytes.size() / element_bytes(); }

  Memory SliceOf(int rank, int ranks) const {
    const size_t size = element_bytes();
    const RankSlice slice = RankSlice::Of(bytes.size() / size, rank, ranks);
    return {dtype, bytes.subspan(slice.first * size, slice.count * size), gpu};
  }

  DType dtype = DType::kU8;
  std::span<std::byte> bytes;
  std::optional<OnGpu> gpu;
};

}  // namespace convoy
