// Writes raw token files in tests.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace convoy::test {

template <typename Stored = uint16_t>
void WriteTokens(const std::filesystem::path& path, const std::vector<int64_t>& tokens) {
  std::string bytes;
  for (const int64_t token : tokens) {
    const auto stored = static_cast<Stored>(token);
    bytes.append(reinterpret_cast<const char*>(&stored), sizeof(stored));
  }
  WriteFile(path, bytes);
}

// Returns `count` tokens that go round and round from `first` to `first` + `period` - 1, so that
// each follows from the one before.
inline std::vector<int64_t> CyclingTokens(int64_t count, int64_t first, int64_t period) {
  std::vector<int64_t> tokens(count);
  for (int64_t i = 0; i < count; ++i) tokens[i] = first + (i % period);
  return tokens;
}

}  // namespace convoy::test
