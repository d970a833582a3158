#pragma once

#include <array>
#include <cstdint>

namespace convoy {

// A seeded shuffle of [0, size) that is computed element by element, in no memory.
// Checkpoints hold positions in this order, so it must never change.
class Permutation {
 public:
  Permutation(uint64_t size, uint64_t seed, uint64_t epoch);

  uint64_t operator[](uint64_t index) const;

 private:
  uint64_t size_;
  int half_bits_;
  std::array<uint64_t, 8> keys_{};
};

}  // namespace convoy
