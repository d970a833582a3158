// Reads and writes whole files in tests.
#pragma once

#include <filesystem>
#include <string>

#include "convoy/testing/temp_directory.h"

namespace convoy::test {

// These throw if they fail.
std::string ReadFile(const std::filesystem::path& path);
void WriteFile(const std::filesystem::path& path, const std::string& contents);

}  // namespace convoy::test
