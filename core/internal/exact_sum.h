// A sum of doubles that does not depend on the order or the grouping of its terms, and so not on
// which rank or thread has added which. The host and the GPU's kernels both run this code.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/internal/kernel_code.h"

namespace convoy {

// The sum is a fixed-point number that spans the whole range of a double. Each of its digits has 20
// bits, and is kept as a whole number in a double, which leaves room for 2^33 terms without a
// carry. So adding two sums digit by digit is exact in any order, and a plain all-reduce can do it.
struct ExactSum {
  static constexpr size_t kDigitBits = 20;
  static constexpr size_t kDigits = 107;  // The last is the sum of the terms that are not finite.

  CONVOY_KERNEL_CODE void Add(double term) {
    constexpr uint64_t kHiddenBit = uint64_t{1} << 52U;
    const auto bits = std::bit_cast<uint64_t>(term);
    const uint64_t exponent = (bits >> 52U) & 0x7ffU;
    if (exponent == 0x7ff) {
      digits[kDigits - 1] += term;
      return;
    }
    const uint64_t mantissa = (bits & (kHiddenBit - 1)) | (exponent > 0 ? kHiddenBit : 0);
    const uint64_t lowest_bit = exponent > 0 ? exponent - 1 : 0;
    const size_t place = lowest_bit / kDigitBits;
    const uint64_t shift = lowest_bit % kDigitBits;
    const auto add = [&](size_t digit, uint64_t value) {
      const auto low = static_cast<int32_t>(value & ((1U << kDigitBits) - 1));
      digits[place + digit] += term < 0 ? -low : low;
    };
    add(0, mantissa << shift);
    for (size_t digit = 1; digit < 4; ++digit) {
      add(digit, mantissa >> ((digit * kDigitBits) - shift));
    }
  }

  // Returns the sum, within a few roundings.
  CONVOY_KERNEL_CODE double Total() const {
    constexpr int kLowestExponent = -1074;
    double total = digits[kDigits - 1];
    for (size_t place = kDigits - 1; place-- > 0;) {
      if (digits[place] == 0) continue;
      total += std::ldexp(digits[place], kLowestExponent + static_cast<int>(place * kDigitBits));
    }
    return total;
  }

  std::array<double, kDigits> digits{};
};

}  // namespace convoy
