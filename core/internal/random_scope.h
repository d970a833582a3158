// Lets the adapter of a tensor library give a private random number generator to each of a
// session's threads and to each call of a pipeline's map function. The rest of convoy does not
// depend on any such library.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace convoy {

// A function that gives the calling thread a generator seeded with `seed`, until the same thread
// destroys the result.
using RandomScope = std::shared_ptr<void> (*)(uint64_t seed);

// Installs `scope` for the whole process. Call it before any session starts.
void SetRandomScope(RandomScope scope);

// Calls the installed RandomScope and returns its result, or returns null if none is installed.
std::shared_ptr<void> EnterRandomScope(uint64_t seed);

// Hashes `text` to a seed. The result is the same on every platform, and different texts give
// unrelated seeds.
uint64_t SeedFromText(const std::string& text);

}  // namespace convoy
