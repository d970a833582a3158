// What the hooks that write files share.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "core/file_system.h"

namespace convoy {

// With its parents. The empty path is the working directory.
absl::Status MakeDirectories(FileSystem& files, const std::filesystem::path& directory);

// Durably, and so that a kill leaves the old contents or the new. Makes the file's directory.
absl::Status ReplaceFile(FileSystem& files, const std::filesystem::path& path,
                         const std::string& contents);

// In quotes. Bytes that are no UTF-8 are replaced.
std::string JsonString(const std::string& text);
// Of an object; none if the text is no object.
std::set<std::string> JsonKeys(const std::string& text);
// The shortest that reads back the same; null if it is not finite.
std::string JsonNumber(double number);

}  // namespace convoy
