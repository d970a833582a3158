#include "input/map_scope.h"

namespace convoy {
namespace {

constinit MapScope map_scope = nullptr;

}  // namespace

void SetMapScope(MapScope scope) { map_scope = scope; }

std::shared_ptr<void> EnterMapScope(uint64_t seed) {
  return map_scope != nullptr ? map_scope(seed) : nullptr;
}

}  // namespace convoy
