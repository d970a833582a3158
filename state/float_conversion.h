// Converts tensors between floating-point dtypes, for a warm start from another precision.
#pragma once

#include "convoy/core/tensor.h"

namespace convoy {

// Returns whether both dtypes are among F16, BF16, F32 and F64.
bool CanConvertFloats(DType from, DType to);

// Both tensors must be in host memory, and have such dtypes and the same number of elements. It
// rounds to nearest. Like libtorch, it converts F64 to a 16-bit dtype by way of F32.
void ConvertFloats(const ConstTensorView& from, const TensorView& to);

}  // namespace convoy
