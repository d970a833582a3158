// The deterministic shuffle that samplers and pipelines use, and that a source of your own may use.
#pragma once

#include <array>
#include <cstdint>

namespace convoy {

// A seeded permutation of [0, size), computed one element at a time in constant memory. Checkpoints
// hold positions in this order, so it never changes. Thread-safe.
class Permutation {
 public:
  // `size` is at least 1. Each pair of `seed` and `epoch` gives an order of its own.
  Permutation(uint64_t size, uint64_t seed, uint64_t epoch);

  // Returns the element at `index`, which must be less than the size.
  uint64_t operator[](uint64_t index) const;

 private:
  uint64_t size_;
  int half_bits_;
  std::array<uint64_t, 8> keys_{};
};

}  // namespace convoy
