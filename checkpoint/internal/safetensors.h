// The safetensors format: a JSON header that lists the tensors, then their bytes.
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
  uint64_t offset = 0;  // From the start of the file.
};

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries;  // In the order of their bytes in the file.
  std::map<std::string, std::string> metadata;
};

// Checks everything that the format allows to check. DataLoss, naming `path`, if the file is bad.
absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(const ReadableFile& file,
                                                        absl::string_view path);

// Returns the bytes that start a file, padded to a multiple of `alignment` (itself a multiple of
// 8), and sets each entry's offset. The tensors' bytes follow in the order given, without gaps: put
// wider dtypes first to keep them aligned. InvalidArgument for names that the format cannot hold.
absl::StatusOr<std::string> EncodeSafetensorsHeader(
    std::span<SafetensorsEntry> entries, const std::map<std::string, std::string>& metadata = {},
    size_t alignment = 8);

}  // namespace convoy
