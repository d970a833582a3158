// Reads and compares single elements of tensors of any dtype.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "convoy/core/tensor.h"

namespace convoy {

// Returns the bits of element `index`, where each element is `width` bits wide. Elements narrower
// than a byte are packed from the byte's low end.
uint64_t ElementBits(std::span<const std::byte> bytes, size_t width, size_t index);

// Returns the absolute difference of two elements, given as their bits. It is NaN if either is NaN.
double Distance(DType dtype, uint64_t a, uint64_t b);

}  // namespace convoy
