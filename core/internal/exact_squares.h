// Sums the squares of gradients so that the result does not depend on how they are sliced. The host
// and the GPU's kernel both run this code.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "core/internal/exact_sum.h"
#include "core/internal/gradient_verdict.h"
#include "core/internal/update_step.h"

namespace convoy {

// Every slice of a tensor begins at a multiple of this many elements. So each such granule is
// summed in the usual way, and only the granules' sums need to be added exactly.
inline constexpr uint64_t kSliceGranule = 16;

template <typename T>
CONVOY_KERNEL_CODE double SquaresOfGranule(const T* values, uint64_t count) {
  std::array<double, kSliceGranule> sums{};
  if (count >= kSliceGranule) {
    for (uint64_t i = 0; i < kSliceGranule; ++i) sums[i] = SquareOf(values[i]);
  } else {
    for (uint64_t i = 0; i < count; ++i) sums[i] = SquareOf(values[i]);
  }
  for (uint64_t i = 0; i < 8; ++i) sums[i] += sums[i + 8];
  for (uint64_t i = 0; i < 4; ++i) sums[i] += sums[i + 4];
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

// Adds to `sum` the granules that begin at the elements in `starts`. Returns whether all are
// finite.
CONVOY_KERNEL_CODE inline bool AddSquaresExactly(const MeasuredPiece& piece, StridedRange starts,
                                                 ExactSum& sum) {
  bool finite = true;
  VisitFloat(piece.type, [&]<typename T>(T) {
    for (uint64_t i = starts.first; i < starts.end; i += starts.stride) {
      const double squares =
          SquaresOfGranule(static_cast<const T*>(piece.data) + i, piece.elements - i);
      finite &= std::isfinite(squares);
      sum.Add(squares);
    }
  });
  return finite;
}

// Several threads may add to one `total` at once. Their order does not change it.
CONVOY_KERNEL_CODE inline void AddAtomically(const ExactSum& own, ExactSum& total) {
  for (size_t place = 0; place < ExactSum::kDigits; ++place) {
    if (own.digits[place] == 0) continue;
#ifdef __CUDACC__
    atomicAdd(&total.digits[place], own.digits[place]);
#else
    std::atomic_ref(total.digits[place]).fetch_add(own.digits[place], std::memory_order_relaxed);
#endif
  }
}

}  // namespace convoy
