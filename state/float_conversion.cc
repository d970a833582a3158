#include "state/float_conversion.h"

#include <cstring>
#include <type_traits>

#include "core/internal/float16.h"

namespace convoy {
namespace {

// Calls `function` with a value of the dtype's C++ type. Returns false, without calling it, if the
// dtype is not F16, BF16, F32 or F64.
template <typename Function>
bool WithFloatType(DType dtype, const Function& function) {
  if (dtype == DType::kF16) {
    function(Float16{});
  } else if (dtype == DType::kBF16) {
    function(BFloat16{});
  } else if (dtype == DType::kF32) {
    function(float{});
  } else if (dtype == DType::kF64) {
    function(double{});
  } else {
    return false;
  }
  return true;
}

template <typename To, typename From>
To Convert(From value) {
  if constexpr (!std::is_floating_point_v<From>) {
    return Convert<To>(ToFloat(value));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return ToFloat16(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return ToBFloat16(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

bool CanConvertFloats(DType from, DType to) {
  const auto nothing = [](auto /*value*/) {};
  return WithFloatType(from, nothing) && WithFloatType(to, nothing);
}

void ConvertFloats(const ConstTensorView& from, const TensorView& to) {
  const size_t count = from.spec().elements();
  WithFloatType(from.spec().dtype, [&](auto source) {
    WithFloatType(to.spec().dtype, [&]<typename To>(To result) {
      for (size_t i = 0; i < count; ++i) {
        std::memcpy(&source, from.data() + (i * sizeof(source)), sizeof(source));
        result = Convert<To>(source);
        std::memcpy(to.data() + (i * sizeof(result)), &result, sizeof(result));
      }
    });
  });
}

}  // namespace convoy
