// Single elements of tensors of any dtype.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "convoy/core/tensor.h"

namespace convoy {

// The bits of element `index`, where each has `width`. Those narrower than a byte fill it from its
// low end.
uint64_t ElementBits(std::span<const std::byte> bytes, size_t width, size_t index);

// The absolute difference of two elements, given as their bits. NaN if either is.
double Distance(DType dtype, uint64_t a, uint64_t b);

}  // namespace convoy
