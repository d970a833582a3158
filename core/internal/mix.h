// Hash functions that derive seeds and fingerprints from numbers. Checkpoints rely on the results,
// so they must never change.
#pragma once

#include <cstdint>

namespace convoy {

// The output function of SplitMix64.
constexpr uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58'476d'1ce4'e5b9;
  x = (x ^ (x >> 27)) * 0x94d0'49bb'1331'11eb;
  return x ^ (x >> 31);
}

template <typename... More>
constexpr uint64_t Mix(uint64_t first, uint64_t second, More... more) {
  return Mix(Mix(first) + second, more...);
}

}  // namespace convoy
