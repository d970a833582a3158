// A variant of RunRanks that lets convoy's own tests inject faults into each rank's file system.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "convoy/testing/ranks.h"
#include "core/internal/file_system.h"

namespace convoy::test {

// Works like RunRanks, but each rank uses the file system that `files` returns for it.
std::vector<RankResult> RunRanksOnFiles(
    int size, const std::function<absl::Status(Job&)>& body, const RanksOptions& options,
    const std::function<std::shared_ptr<FileSystem>(int rank)>& files);

}  // namespace convoy::test
