// The file mirror.txt of a run directory, which lists the mirror's checkpoints that this directory
// has uploaded or resumed from. A mirror whose newest checkpoint is listed there has not gone on
// without this directory, and so may be made to follow it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/internal/run_directory.h"
#include "core/internal/file_system.h"

namespace convoy::mirror {

struct Record {
  // A missing file gives an empty record.
  static absl::StatusOr<Record> Read(FileSystem& files, const RunPaths& paths);
  // Replaces the file, durably and atomically.
  absl::Status Write(FileSystem& files, const RunPaths& paths) const;

  bool Knows(int64_t step, const std::string& digest) const {
    return digests.contains(step) && digests.at(step) == digest;
  }
  bool KnowsStepAfter(int64_t step) const { return digests.upper_bound(step) != digests.end(); }

  std::map<int64_t, std::string> digests;  // By step. See Checkpoint::digest.
  // It is set from a rollback to this step until the mirror's later steps have been withdrawn.
  std::optional<int64_t> rolled_back_to;
};

// Returns the contents of a file of up to 64 MiB, or nullopt if it does not exist.
absl::StatusOr<std::optional<std::string>> ReadSmallFile(FileSystem& files,
                                                         const std::filesystem::path& path);

}  // namespace convoy::mirror
