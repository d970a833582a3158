#include "convoy/input/source.h"

#include "core/internal/mix.h"

namespace convoy {

// This equals Mix of the same numbers, on which stored fingerprints and seeds rely.
uint64_t detail::HashOfList(std::initializer_list<uint64_t> numbers) {
  uint64_t hash = 0;
  for (const uint64_t number : numbers) hash = Mix(hash + number);
  return hash;
}

}  // namespace convoy
