#include "core/internal/random_scope.h"

#include <array>
#include <random>

namespace convoy {
namespace {

constinit RandomScope random_scope = nullptr;

}  // namespace

void SetRandomScope(RandomScope scope) { random_scope = scope; }

std::shared_ptr<void> EnterRandomScope(uint64_t seed) {
  return random_scope != nullptr ? random_scope(seed) : nullptr;
}

uint64_t SeedFromText(const std::string& text) {
  std::seed_seq sequence(text.begin(), text.end());
  std::array<uint32_t, 2> halves{};
  sequence.generate(halves.begin(), halves.end());
  return (uint64_t{halves[0]} << 32) | halves[1];
}

}  // namespace convoy
