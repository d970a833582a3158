// The float16 and bfloat16 types. Their conversions have no branches, so that loops over them
// vectorize, and are constexpr, so that GPU kernels can call them too.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace convoy {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

namespace float16_detail {
constexpr uint32_t kInfinity = 0x7f80'0000;
constexpr uint32_t kBiasDifference = (127U - 15U) << 23;
}  // namespace float16_detail

constexpr float ToFloat(BFloat16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

constexpr float ToFloat(Float16 value) {
  const uint32_t magnitude = value.bits & 0x7fffU;
  const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  uint32_t bits = (magnitude << 13) + float16_detail::kBiasDifference;
  bits = magnitude >= 0x7c00 ? bits | float16_detail::kInfinity : bits;
  bits = magnitude < 0x0400 ? std::bit_cast<uint32_t>(subnormal) : bits;
  return std::bit_cast<float>(bits | ((value.bits & 0x8000U) << 16));
}

// ToBFloat16 and ToFloat16 round to the nearest value, with ties to even.
constexpr BFloat16 ToBFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fff'ffff) > float16_detail::kInfinity;
  const uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return {static_cast<uint16_t>(is_nan ? 0x7fc0 : rounded >> 16)};
}

constexpr Float16 ToFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fff'ffff;
  // Floats just above 0.5 are 2^-24 apart, like subnormal float16 values, so adding 0.5 rounds the
  // value correctly.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                             std::bit_cast<uint32_t>(0.5F);
  uint32_t half =
      (magnitude - float16_detail::kBiasDifference + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  half = magnitude < std::bit_cast<uint32_t>(0x1p-14F) ? subnormal : half;
  half = magnitude >= std::bit_cast<uint32_t>(65520.0F) ? 0x7c00 : half;
  half = magnitude > float16_detail::kInfinity ? 0x7e00 : half;
  return {static_cast<uint16_t>(half | ((bits >> 16) & 0x8000))};
}

// The type in which arithmetic on a stored T is done: float for Float16 and BFloat16, otherwise T.
template <typename T>
using Computed = std::conditional_t<std::is_class_v<T>, float, T>;

template <typename T>
constexpr Computed<T> Load(T value) {
  if constexpr (std::is_class_v<T>) {
    return ToFloat(value);
  } else {
    return value;
  }
}

template <typename T>
constexpr void Store(Computed<T> value, T& out) {
  if constexpr (std::is_same_v<T, Float16>) {
    out = ToFloat16(value);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    out = ToBFloat16(value);
  } else {
    out = value;
  }
}

}  // namespace convoy
