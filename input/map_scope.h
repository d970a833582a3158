// How the adapter of a tensor library gives each call of a pipeline's map random numbers of its
// own, although this folder knows of no such library.
#pragma once

#include <cstdint>
#include <memory>

namespace convoy {

// Called on the thread that maps, with a seed that follows from the batch's samples. The result is
// destroyed on that thread once the map has returned.
using MapScope = std::shared_ptr<void> (*)(uint64_t seed);

// Holds for the whole process. Call it before any pipeline runs.
void SetMapScope(MapScope scope);

// Null if no scope has been set.
std::shared_ptr<void> EnterMapScope(uint64_t seed);

}  // namespace convoy
