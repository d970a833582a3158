// Recognizes floating-point dtypes, and checks tensors for NaNs and infinities.
#pragma once

#include <cstddef>
#include <span>

#include "convoy/core/tensor.h"
#include "core/internal/kernel_code.h"

namespace convoy {

inline bool IsFloat(DType dtype) { return DType::kF16 <= dtype && dtype <= DType::kF64; }

// `dtype` must be one for which IsFloat holds.
inline FloatType FloatTypeOf(DType dtype) {
  return static_cast<FloatType>(static_cast<int>(dtype) - static_cast<int>(DType::kF16));
}

// Returns whether no element is a NaN or an infinity. Only kF16, kBF16, kF32, kF64 and kC64 are
// checked; any other dtype gives true.
bool AllFinite(DType dtype, std::span<const std::byte> bytes);

}  // namespace convoy
