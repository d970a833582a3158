// Recognizes floating-point dtypes, and checks tensors for NaNs and infinities.
#pragma once

#include <cstddef>
#include <span>

#include "convoy/core/tensor.h"

namespace convoy {

inline bool IsFloat(DType dtype) { return DType::kF16 <= dtype && dtype <= DType::kF64; }

// Returns whether no element is a NaN or an infinity. Only kF16, kBF16, kF32, kF64 and kC64 are
// checked; any other dtype gives true.
bool AllFinite(DType dtype, std::span<const std::byte> bytes);

}  // namespace convoy
