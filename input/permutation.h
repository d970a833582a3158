// The deterministic shuffle that samplers and pipelines use.
#pragma once

#include <array>
#include <cstdint>

namespace convoy {

// A seeded permutation of [0, size), computed one element at a time in constant memory. Checkpoints
// hold positions in this order, so it must never change.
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
