#include "convoy/input/permutation.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/internal/mix.h"

namespace convoy {

// Each half of the Feistel network gets at least three bits, because fewer would mix poorly.
Permutation::Permutation(uint64_t size, uint64_t seed, uint64_t epoch)
    : size_(size), half_bits_(std::max(3, static_cast<int>(std::bit_width(size - 1) + 1) / 2)) {
  uint64_t state = Mix(seed, epoch);
  for (uint64_t& key : keys_) key = Mix(state += 0x9e37'79b9'7f4a'7c15);
}

// A Feistel network permutes a range whose size is a power of four. Applying it repeatedly until
// the result is below `size_` (cycle walking) permutes any smaller range.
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
