// Ranks as threads of the test's process.
#pragma once

#include <functional>

#include "convoy/testing/ranks.h"
#include "core/internal/file_system.h"

namespace convoy::test {

// RunRanks for a body that makes its own assertions. An exception from it fails the test.
void ExpectOnRanks(int size, const std::function<void(Job&)>& body,
                   const RanksOptions& options = {});

}  // namespace convoy::test
