// How the adapter of a tensor library gives random numbers of their own to a session's threads and
// to each call of a pipeline's map, although the rest of convoy knows of no such library.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace convoy {

// Called on the thread that is to draw the numbers, which also destroys the result.
using RandomScope = std::shared_ptr<void> (*)(uint64_t seed);

// Holds for the whole process. Call it before any session starts.
void SetRandomScope(RandomScope scope);

// Null if no scope has been set.
std::shared_ptr<void> EnterRandomScope(uint64_t seed);

// The same on every platform, and unrelated for texts that differ.
uint64_t SeedFromText(const std::string& text);

}  // namespace convoy
