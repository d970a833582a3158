#pragma once

#include "convoy/core/tensor.h"

namespace convoy {

// Whether both are among F16, BF16, F32 and F64.
bool CanConvertFloats(DType from, DType to);

// For host tensors of such dtypes, with equally many elements. Rounds to nearest; from F64 to 16
// bits by way of F32, as libtorch does.
void ConvertFloats(const ConstTensorView& from, const TensorView& to);

}  // namespace convoy
