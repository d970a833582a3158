// Lets a resumed run notice that the content of its record files has changed.
#pragma once

#include <cstdint>
#include <vector>

#include "input/file_patterns.h"

namespace convoy {

// Returns a checksum of the files' content. It covers every byte if the files hold up to 64 MiB in
// all. Otherwise it samples about that much: each file's start, its end, and evenly spaced blocks
// in between. Checkpoints hold the result, so it must never change.
absl::StatusOr<uint64_t> FingerprintOfContent(const std::vector<ListedFile>& files);

}  // namespace convoy
