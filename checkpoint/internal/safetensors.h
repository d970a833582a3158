// Reads and writes the header of a safetensors file. Such a file consists of a JSON header that
// lists the tensors, followed by their bytes.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "convoy/core/tensor.h"
#include "core/internal/file_system.h"

namespace convoy {

struct SafetensorsEntry {
  std::string name;
  TensorSpec spec;
  uint64_t offset = 0;  // The offset of the tensor's bytes from the start of the file.
};

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries;  // Sorted by offset.
  std::map<std::string, std::string> metadata;
};

// Reads the header, and checks that its tensors cover the rest of the file exactly once. Returns a
// DataLoss error that names `path` if the file is malformed.
absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(const ReadableFile& file,
                                                        absl::string_view path);

// Returns the header of a file, padded to a multiple of `alignment` (itself a multiple of 8), and
// sets each entry's offset. The tensors' bytes must follow in the order of `entries`, without gaps,
// so put wider dtypes first to keep them aligned. Returns InvalidArgument for a name that the
// format cannot hold.
absl::StatusOr<std::string> EncodeSafetensorsHeader(
    std::span<SafetensorsEntry> entries, const std::map<std::string, std::string>& metadata = {},
    size_t alignment = 8);

}  // namespace convoy
