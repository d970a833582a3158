// What the code that calls the system's file functions has in common.
#pragma once

#include <cerrno>
#include <filesystem>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace convoy {

// Makes "Cannot VERB PATH: REASON", with the status code that suits `error`.
absl::Status SystemError(absl::string_view verb, const std::filesystem::path& path,
                         int error = errno);

// Whether the file or directory that is open as `fd` has been removed or moved from `path`, or has
// been replaced there. An error that leaves this unknown, such as a lack of permission, gives
// false.
bool IsGoneFrom(int fd, const std::filesystem::path& path);

}  // namespace convoy
