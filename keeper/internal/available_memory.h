// Finds out how much more memory this process's job may take on its host.
#pragma once

#include <cstdint>
#include <filesystem>

namespace convoy {

// Returns the bytes that can be taken without swapping, and without passing the limit of this
// process's control group or of any group above it. The page cache counts as available. It reads
// /proc and /sys/fs/cgroup under `root`, and ignores what it cannot read. Thread-safe.
uint64_t AvailableMemory(const std::filesystem::path& root = "/");

// Returns how many more bytes this process may map under `ulimit -v` and `ulimit -d`. Thread-safe.
uint64_t AvailableAddressSpace();

}  // namespace convoy
