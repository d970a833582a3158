// Writes the safetensors files that the tests of convoy-train use as data.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/internal/safetensors.h"
#include "tests/support/files.h"

namespace convoy::test {

struct StoredTensor {
  template <typename T>
  StoredTensor(const std::string& name, const Shape& shape, const std::vector<T>& values)
      : entry{.name = name, .spec = {DTypeOf<T>(), shape}},
        bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)) {}

  SafetensorsEntry entry;
  std::string bytes;
};

inline void WriteSamples(const std::filesystem::path& path,
                         const std::vector<StoredTensor>& tensors) {
  std::vector<SafetensorsEntry> entries;
  std::string bytes;
  for (const StoredTensor& tensor : tensors) {
    entries.push_back(tensor.entry);
    bytes += tensor.bytes;
  }
  WriteFile(path, EncodeSafetensorsHeader(entries).value() + bytes);
}

}  // namespace convoy::test
