// The weighted mean of two arrays, from which the mean of a step's parts is built. The host and the
// GPU's kernel both run this code.
#pragma once

#include <cstdint>

#include "core/internal/kernel_code.h"
#include "core/internal/update_step.h"

namespace convoy {

// Asks for out = left_factor * left + right_factor * right. `out` may be one of the two. One of
// them may be null, and then adds nothing. 16-bit floats are computed in 32 bits and rounded once.
struct BlendPiece {
  void* out = nullptr;
  const void* left = nullptr;
  const void* right = nullptr;
  uint64_t elements = 0;
  double left_factor = 0;
  double right_factor = 0;
};

// Rounds the product, so that it is not fused with a sum, and a GPU gets the host's bits. The
// host's build turns such fusing off.
template <typename Real>
CONVOY_KERNEL_CODE Real RoundedProduct(Real a, Real b) {
#ifdef __CUDACC__
  if constexpr (sizeof(Real) == sizeof(float)) {
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
  }
#else
  return a * b;
#endif
}

CONVOY_KERNEL_CODE inline void BlendElements(FloatType type, const BlendPiece& piece,
                                             StridedRange range) {
  VisitFloat(type, [&]<typename T>(T) {
    T* const out = static_cast<T*>(piece.out);
    const T* const left = static_cast<const T*>(piece.left);
    const T* const right = static_cast<const T*>(piece.right);
    const auto left_factor = static_cast<Computed<T>>(piece.left_factor);
    const auto right_factor = static_cast<Computed<T>>(piece.right_factor);
    if (left != nullptr && right != nullptr) {
      for (uint64_t i = range.first; i < range.end; i += range.stride) {
        Store(RoundedProduct(left_factor, Load(left[i])) +
                  RoundedProduct(right_factor, Load(right[i])),
              out[i]);
      }
      return;
    }
    const T* const only = left != nullptr ? left : right;
    const auto factor = left != nullptr ? left_factor : right_factor;
    for (uint64_t i = range.first; i < range.end; i += range.stride) {
      Store(factor * Load(only[i]), out[i]);
    }
  });
}

}  // namespace convoy
