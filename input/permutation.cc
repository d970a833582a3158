#include "input/permutation.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "input/mix.h"

namespace convoy {

// Halves of fewer than three bits would mix poorly.
Permutation::Permutation(uint64_t size, uint64_t seed, uint64_t epoch)
    : size_(size), half_bits_(std::max(3, static_cast<int>(std::bit_width(size - 1) + 1) / 2)) {
  uint64_t state = Mix(seed, epoch);
  for (uint64_t& key : keys_) key = Mix(state += 0x9e37'79b9'7f4a'7c15);
}

// A Feistel network shuffles a power of four. Applied again until the result is in range, it
// shuffles any smaller number.
uint64_t Permutation::operator[](uint64_t index) const {
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  while (true) {
    uint64_t left = index >> half_bits_;
    uint64_t right = index & mask;
    for (const uint64_t key : keys_) left = std::exchange(right, left ^ (Mix(right ^ key) & mask));
    index = (left << half_bits_) | right;
    if (index < size_) return index;
  }
}

}  // namespace convoy
