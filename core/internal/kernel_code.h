// What code needs in order to run both in a GPU's kernel and in the host's loops.
#pragma once

#include <cstdint>

#include "core/internal/float16.h"

#ifdef __CUDACC__
#define CONVOY_KERNEL_CODE __device__
#else
#define CONVOY_KERNEL_CODE
#endif

namespace convoy {

// The floating-point types, in the order that they have in DType.
enum class FloatType : uint8_t { kF16, kBF16, kF32, kF64 };

// Calls `visit` with a value of the C++ type that `type` names.
CONVOY_KERNEL_CODE void VisitFloat(FloatType type, const auto& visit) {
  if (type == FloatType::kF32) visit(float{});
  if (type == FloatType::kF64) visit(double{});
  if (type == FloatType::kF16) visit(Float16{});
  if (type == FloatType::kBF16) visit(BFloat16{});
}

}  // namespace convoy
