// Tells floating-point tensors from others, and looks in them for values that are not finite.
#pragma once

#include <cstddef>
#include <span>

#include "convoy/core/tensor.h"

namespace convoy {

inline bool IsFloat(DType dtype) { return DType::kF16 <= dtype && dtype <= DType::kF64; }

// Whether no element is a NaN or an infinity. Only kF16, kBF16, kF32, kF64 and kC64 can fail.
bool AllFinite(DType dtype, std::span<const std::byte> bytes);

}  // namespace convoy
