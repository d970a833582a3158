#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "collectives/fabric.h"

namespace convoy {

// How much shared memory each of `ranks` ranks must bring for one fabric.
size_t SharedRegionBytes(int ranks);

// A fabric over `regions`, one for each rank, which all ranks can address and which start as zeros.
// They need no alignment beyond lying at the same offset in a page for every rank.
std::unique_ptr<Fabric> MakeSharedMemoryFabric(int rank, std::vector<std::byte*> regions);

}  // namespace convoy
