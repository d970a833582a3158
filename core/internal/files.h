// Whole files and trees of folders, on any FileSystem.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/internal/file_system.h"

namespace convoy {

// With its parents, and durably. The empty path is the working directory.
absl::Status MakeDirectories(FileSystem& files, const std::filesystem::path& directory);

// All of the file, or its first `most` bytes.
absl::StatusOr<std::string> ReadUpTo(const ReadableFile& file, uint64_t most);

// Writes the pieces one after the other: durably, and so that a kill leaves the old contents or the
// new. Makes the file's directory.
absl::Status ReplaceFile(FileSystem& files, const std::filesystem::path& path,
                         std::span<const std::span<const std::byte>> pieces);
absl::Status ReplaceFile(FileSystem& files, const std::filesystem::path& path,
                         const std::string& text);

}  // namespace convoy
