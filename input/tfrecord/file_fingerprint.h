#pragma once

#include <cstdint>
#include <vector>

#include "input/file_patterns.h"

namespace convoy {

// A checksum of what the files hold. It covers every byte of up to 64 MiB of files. Of more, it
// covers about that much: each file's start, its end, and blocks that are evenly spread in between.
// Checkpoints hold the result, so it must never change.
absl::StatusOr<uint64_t> FingerprintOfContent(const std::vector<ListedFile>& files);

}  // namespace convoy
