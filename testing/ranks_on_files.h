#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "convoy/testing/ranks.h"
#include "core/internal/file_system.h"

namespace convoy::test {

// RunRanks with a file system for each rank, for convoy's own tests.
std::vector<RankResult> RunRanksOnFiles(
    int size, const std::function<absl::Status(Job&)>& body, const RanksOptions& options,
    const std::function<std::shared_ptr<FileSystem>(int rank)>& files);

}  // namespace convoy::test
