// Memory that processes of one host share, and that the system frees when the last of them lets go.
// It has no name in /dev/shm, so it takes no room there, and a killed rank leaves nothing behind.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "collectives/groups/connector.h"

namespace convoy {

// Creates `bytes` of zeroed memory. The ticket is empty if the system refuses.
GroupConnector::Offer CreateMemoryFile(size_t bytes);

// Maps the memory of `ticket`. Returns null if this process cannot reach it, as when its owner is
// in another container.
std::shared_ptr<std::byte> MapMemoryFile(const std::string& ticket, size_t bytes);

}  // namespace convoy
